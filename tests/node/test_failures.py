"""Sick cards, a hung driver, kubelet's restarts and reboots."""

import json

from tests.node.agents import agent_says, container_id
from tests.support.cluster import eventually, throughout
from tests.support.manifests import UNTIL_TOLD, container, deployment, init, job, pod
from tests.support.node_files import on_node

NODES = ["eight-80g", "one-16g"]
CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


def reasons(cluster):
    return [device.get("reason") for device in cluster.devices("eight-80g")[:4]]


def restart(cluster, part):
    cluster.sandbox.kill(part)
    cluster.sandbox.start(part)


def files(cluster, node):
    state = on_node(cluster, node, "/var/lib/gpuslice")
    found = [*on_node(cluster, node, "/run/cdi").glob("gpuslice*"), *state.glob("*/*")]
    return sorted(path.parent.name for path in found if path.parent.name != "limiter")


def test_each_fault_stays_with_its_card_across_a_restart_and_ends_when_it_does(cluster, fault):
    for index, what in enumerate(["xid=31", "failing", "xid=48", "hung"]):
        fault("eight-80g", index, what)
    sick = [None, "Unknown Error", "Xid 48, the driver asks for a reset", "the driver does not answer for it"]
    eventually(lambda: reasons(cluster) == sick)

    cluster.create(pod("meanwhile", on="eight-80g", gpu=5, mem=8000))
    cluster.received("meanwhile")
    assert [device["index"] for device in cluster.bound("meanwhile")["devices"]] == [0, 4, 5, 6, 7]

    cluster.sandbox.kill("agent/eight-80g")
    for index in (1, 3):
        fault("eight-80g", index, "clear")
    cluster.sandbox.start("agent/eight-80g")
    eventually(lambda: reasons(cluster) == [None, None, sick[2], None])


def test_a_force_deleted_container_keeps_its_slice_until_it_has_exited(cluster):
    stubborn = container(then="trap '' TERM; use-gpu take=8000 hold & wait", mem=12000)
    cluster.create(pod("same-name", stubborn, on="one-16g", spec={"terminationGracePeriodSeconds": 8}))
    eventually(lambda: "take=8000: ok" in cluster.kubectl("logs", "same-name").stdout)

    cluster.delete("Pod", "same-name", force=True)
    cluster.create(pod("same-name", container(then="exec use-gpu take=11000 hold", mem=12000), on="one-16g"))
    # The card has no room for both, so a start beside the old container would be refused by the driver.
    assert "take=11000: ok" in eventually(
        lambda: "take=" in (log := cluster.kubectl("logs", "same-name").stdout) and log
    )
    eventually(lambda: files(cluster, "one-16g") == ["budgets", "cdi", "deliveries", "mounts"])

    cluster.delete("Pod", "same-name")
    eventually(lambda: files(cluster, "one-16g") == [])


def test_lost_and_stray_files_are_mended_with_no_container_disturbed(cluster):
    cluster.create(pod("steady", container(then="exec use-gpu take=1024 hold", mem=2048), on="one-16g"))
    running, state = container_id(cluster, "steady"), on_node(cluster, "one-16g", "/var/lib/gpuslice")
    eventually(lambda: "take=1024: ok" in cluster.kubectl("logs", "steady").stdout)
    (ledger,) = state.glob("budgets/*/ledger")
    inode = ledger.stat().st_ino

    cluster.sandbox.kill("agent/one-16g")
    (record,) = state.glob("deliveries/*.json")
    record.write_text("{")
    (state / "budgets/stray").mkdir()
    for stray in (state / "mounts" / f"{'0' * 32}.json", state / "deliveries/half.tmp"):
        stray.write_text("")
    on_node(cluster, "one-16g", f"/run/cdi/gpuslice.dev-{'0' * 32}.json").write_text("{}")
    cluster.sandbox.start("agent/one-16g")

    eventually(lambda: "2048" in record.read_text())
    eventually(lambda: files(cluster, "one-16g") == ["budgets", "cdi", "deliveries", "mounts"])
    assert (container_id(cluster, "steady"), ledger.stat().st_ino) == (running, inode)


def test_a_checkpoint_of_unknown_form_stops_new_containers_only_while_it_lasts(cluster):
    cluster.create(pod("first", on="one-16g", mem=4096))
    running = container_id(cluster, "first")
    real = on_node(cluster, "one-16g", CHECKPOINT)
    gated = container(mem=4096)
    waits = container("waits", then=UNTIL_TOLD)
    cluster.create(pod("second", gated, inits=[waits], on="one-16g"))
    cluster.report("second", "waits")

    known = real.read_bytes()
    real.write_text(json.dumps({"Version": 9, "Entries": []}))
    assert "form that this agent does not know" in agent_says(cluster, "one-16g", "CheckpointUnknown")["message"]
    cluster.let_go("second", "waits")
    cluster.event("second", "form that this agent does not know")
    throughout(1, lambda: cluster.get("Pod", "second")["status"]["phase"] == "Pending")

    real.write_bytes(known)
    assert cluster.memory_of("second") == 4096
    cluster.allocated("one-16g", 8192)
    assert container_id(cluster, "first") == running


def test_a_kubelet_restart_spares_finished_init_containers_and_jobs(cluster):
    cluster.create(pod("staged", container(mem=8000), inits=[init("prepare", mem=8000)], on="one-16g"))
    cluster.create(job(pod("finished", container(then="true", mem=4000), on="one-16g")))
    running = container_id(cluster, "staged")
    eventually(lambda: cluster.get("Job", "finished")["status"]["succeeded"] == 1)

    restart(cluster, "kubelet/one-16g")
    cluster.create(pod("after", on="one-16g", mem=1000))
    cluster.received("after")

    phases = {each["metadata"]["name"].split("-")[0]: each["status"]["phase"] for each in cluster.list("Pod")}
    assert (phases["staged"], phases["finished"], container_id(cluster, "staged")) == ("Running", "Succeeded", running)
    cluster.allocated("one-16g", 9000)


def test_after_a_reboot_with_a_late_agent_replicas_return_and_rejected_pods_hold_nothing(cluster):
    def pods(phase):
        return [each for each in cluster.list("Pod") if each["status"]["phase"] == phase]

    replica = pod("web", container(then="use-gpu info; exec use-gpu hold", mem=4000), on="one-16g")
    cluster.create(deployment(replica, replicas=2), pod("bare", on="one-16g", mem=4000))
    eventually(lambda: len(pods("Running")) == 3)

    agent = cluster.sandbox.part("agent/one-16g")
    argv, env = agent.command()
    cluster.sandbox.kill("node/one-16g")
    agent.define(["sleep", "600"])
    try:
        cluster.sandbox.start("node/one-16g")
        rejected = cluster.in_phase("Pod", "bare", "Failed")
    finally:
        agent.kill()
        agent.define(argv, env).start()

    assert rejected["status"]["reason"] == "UnexpectedAdmissionError"
    cluster.event("bare", "nvidia.com/gpu")
    eventually(lambda: len(pods("Running")) == 2, seconds=120)
    for each in pods("Running"):
        eventually(lambda name=each["metadata"]["name"]: "of 4000 MiB free" in cluster.kubectl("logs", name).stdout)
    cluster.allocated("one-16g", 8000)
    assert cluster.get("Pod", "bare")
    for each in pods("Failed"):
        cluster.delete("Pod", each["metadata"]["name"])
    eventually(lambda: not pods("Failed"))


def test_a_driver_that_hangs_altogether_closes_the_node_and_kubelet_is_still_answered(cluster, fault):
    for index in range(8):
        fault("eight-80g", index, "hung")
    agent_says(cluster, "eight-80g", "DriverHung")
    cluster.create(pod("pinned", mem=1000, spec={"nodeName": "eight-80g"}))
    cluster.event("pinned", "gpuslice: ")

    for index in range(8):
        fault("eight-80g", index, "clear")
    assert cluster.memory_of("pinned") == 1000
