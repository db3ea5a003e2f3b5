"""Limits, in real containers against the simulated driver. Every pod here is under Pod Security `restricted`."""

import os
import re
from contextlib import closing

import pynvml
import pytest

from gpuslice_sandbox import shell
from tests.limiter import client, images, libcs
from tests.limiter.client import MIB, card
from tests.limiter.rig import Python, kernels_per_second
from tests.support import commands
from tests.support.cluster import condition, eventually
from tests.support.manifests import STAY, allocation, container, pod

NODES = ["two-12g", "eight-80g"]
CROWD = int(os.environ.get("GPUSLICE_CROWD", "6"))
"""How many pods of five processes start at once."""

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 54321,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture(autouse=True)
def restricted(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": labels}})


def tenant(name, then=STAY, on="two-12g", uses=None, user=54321, changes=None, **amounts):
    main = container(then=then, **amounts) | {"securityContext": RESTRICTED | {"runAsUser": user}} | (changes or {})
    return pod(name, main, on=on, uses=uses, spec={"terminationGracePeriodSeconds": 1})


def log(cluster, name):
    return cluster.kubectl("logs", name).stdout.splitlines()


def says(cluster, name, pattern):
    return eventually(lambda: next((line for line in log(cluster, name) if re.search(pattern, line)), None))


def run(cluster, name, *command):
    cluster.in_phase("Pod", name, "Running")
    result = cluster.kubectl("exec", name, "--", *command)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def status(cluster, node="two-12g"):
    return cluster.get("GPUNode", node)["status"]


def metric(cluster, name, **labels):
    return commands.metric(cluster.sandbox, "agent/two-12g", f"gpuslice_{name}", **labels)


def share_settles(cluster, name, low, high, over=6):
    """A simulated kernel takes a millisecond, so kernels per second are tenths of a percent."""
    start = len(log(cluster, name))

    def check():
        lines = log(cluster, name)[start:][-over:]
        assert len(lines) == over
        assert low <= kernels_per_second(lines, skipping=0) / 10 <= high
        return True

    eventually(check)


def test_excess_use_is_refused_whatever_the_pod_sets_or_loses(cluster):
    opt_outs = {"CUDA_DISABLE_CONTROL": "true", "CUDA_DEVICE_MEMORY_LIMIT_0": "0m", "LD_PRELOAD": ""}
    variables = {"env": [{"name": name, "value": value} for name, value in opt_outs.items()]}
    cluster.create(tenant("greedy", changes=variables, limits={"aliyun.com/gpu-mem": 10}))

    assert run(cluster, "greedy", "env", "-i", "/usr/bin/use-gpu", "info", "take=11000", "take=9984", "take=2") == [
        "9984 of 10240 MiB free",
        "take=11000: out of memory (CUDA error 2)",
        "take=9984: ok",
        "take=2: out of memory (CUDA error 2)",
    ]
    for path in ("/etc/ld.so.preload", "/etc/gpuslice/limits", "/etc/gpuslice/libgpuslice.so"):
        mount = run(cluster, "greedy", "grep", f" {path} ", "/proc/self/mountinfo")[0]
        assert mount.split()[5].startswith("ro,")


@pytest.fixture
def noexec_state(cluster):
    """As GKE's nodes mount /var."""
    enter, folder = cluster.sandbox.layout.node("two-12g") / "enter", "/var/lib/gpuslice"
    shell.run(enter, "mount", "--bind", "--options=noexec", folder, folder)
    yield folder
    shell.run(enter, "umount", "--lazy", folder)


def test_limits_hold_on_a_state_folder_that_is_mounted_noexec(cluster, noexec_state):
    cluster.create(tenant("greedy", mem=1000))

    assert run(cluster, "greedy", "use-gpu", "take=2000") == ["take=2000: out of memory (CUDA error 2)"]
    warning = f"hostUsers: false, as {noexec_state} is mounted noexec"
    eventually(lambda: warning in condition(cluster.get("GPUNode", "two-12g"), "DriverInjected")["message"])


def test_nvidias_python_bindings_meet_the_limit_on_every_route(cluster, tmp_path):
    def through_nvml():
        return pynvml.nvmlDeviceGetMemoryInfo(card()).total // MIB

    program = {"image": images.python(cluster.sandbox, tmp_path), "command": images.PYTHON, "stdin": True}
    cluster.create(tenant("python", changes=program, mem=4000))
    cluster.in_phase("Pod", "python", "Running")
    inside = [*cluster.sandbox.layout.kubectl, "exec", "-i", f"--namespace={cluster.namespace}", "python", "--"]

    with closing(Python([*inside, *images.PYTHON])) as gpu:
        gpu(client.start)
        assert gpu(through_nvml) == 4000
        for route in [*client.ROUTES, *client.ROUTES]:
            assert (route, gpu(client.fill, route)) == (route, 14)
            gpu(client.free_all)


def test_whole_cards_get_no_limiter_and_slices_of_several_each_have_their_limit(cluster):
    cluster.create(tenant("whole", on="eight-80g", gpu=4), tenant("parts", on="eight-80g", gpu=4, mem=40000))

    assert not any("libgpuslice" in line for line in run(cluster, "whole", "cat", "/proc/self/maps"))
    assert run(cluster, "whole", "use-gpu", "info") == ["81303 of 81559 MiB free"]
    assert run(cluster, "parts", "use-gpu", "info") == ["39744 of 40000 MiB free"]


def test_pods_of_different_users_share_a_reservation_that_grows_live(cluster):
    cluster.create(allocation("team", on="two-12g", memory="4Gi", sharing="Shared"))
    cluster.create(tenant("first", "exec use-gpu take=2048 hold", uses="team", user=1001, gpu=1))
    says(cluster, "first", "take=2048: ok")
    cluster.create(tenant("second", "exec use-gpu fill=256 await=1024 info hold", uses="team", user=1002, gpu=1))
    assert says(cluster, "second", "blocks") == "fill=256: 6 blocks"

    cluster.patch("GPUAllocation", "team", {"spec": {"memory": "6Gi"}})
    assert says(cluster, "second", "MiB free") == "1024 of 6144 MiB free"

    cluster.patch("GPUAllocation", "team", {"spec": {"memory": "20Gi"}})
    eventually(lambda: condition(cluster.get("GPUAllocation", "team"), "UpToDate")["status"] == "False")
    assert run(cluster, "second", "use-gpu", "info") == ["768 of 6144 MiB free"]

    cluster.delete("Pod", "first", force=True)
    eventually(lambda: run(cluster, "second", "use-gpu", "info") == ["3072 of 6144 MiB free"])
    assert cluster.get("Pod", "second")["status"]["containerStatuses"][0]["restartCount"] == 0


def test_racing_processes_of_one_container_leak_nothing_when_killed(cluster):
    race = 'for n in 1 2 3 4 5 6 7 8; do use-gpu churn=100 & all="$all $!"; done; sleep 2; kill -9 $all; wait'
    cluster.create(allocation("rest", on="two-12g", count=2, memory="8964Mi"))
    cluster.in_phase("GPUAllocation", "rest", "Bound")
    # With the rest of the card really taken, the driver itself would notice any excess.
    cluster.create(tenant("neighbour", "exec use-gpu take=8708 hold", uses="rest", gpu=1))
    says(cluster, "neighbour", "take=8708: ok")
    uuid = cluster.bound("neighbour")["devices"][0]["uuid"]
    cluster.create(allocation("racers", on="two-12g", memory="3Gi", uuids=[uuid]))
    cluster.create(tenant("racers", f"{race}; use-gpu await=2816 info; {STAY}", uses="racers", gpu=1))

    assert says(cluster, "racers", "MiB free") == "0 of 3072 MiB free"
    assert "churning" in log(cluster, "racers")
    assert not any("the card is full" in line for line in log(cluster, "racers"))


def test_use_that_no_hook_sees_is_measured_reported_and_kept_from_others(cluster):
    cluster.create(allocation("leaky", on="two-12g", memory="4000Mi", sharing="Shared"))
    cluster.create(tenant("modules", "exec use-gpu module=1024 hold", uses="leaky", gpu=1))
    says(cluster, "modules", "module=1024: ok")
    eventually(lambda: run(cluster, "modules", "use-gpu", "info") == ["2464 of 4000 MiB free"])
    assert metric(cluster, "container_memory_used_bytes", pod="modules") in (1280 * MIB, 1536 * MIB)
    assert ([each["unmanagedMiB"] for each in cluster.devices("two-12g")], status(cluster)["overuse"]) == ([0, 0], [])

    # Preloading the driver itself binds a linked program straight to it, past every hook.
    cluster.create(tenant("more", "LD_PRELOAD=libcuda.so.1 exec use-gpu take=6000 hold", uses="leaky", gpu=1))
    says(cluster, "more", "take=6000: ok")
    (overuse,) = eventually(lambda: status(cluster)["overuse"], seconds=30)
    assert (overuse["name"], overuse["usedMiB"], overuse["limitMiB"]) == ("leaky", 7536, 4000)
    eventually(lambda: condition(cluster.get("GPUAllocation", "leaky"), "WithinLimits")["status"] == "False")
    cluster.event("leaky", "7536")
    eventually(lambda: status(cluster)["freeMiB"] == 2 * 12036 - 7536)
    assert metric(cluster, "allocation_memory_excess_bytes", allocation="leaky") == 3536 * MIB

    cluster.delete("Pod", "more")
    eventually(lambda: (status(cluster)["overuse"], status(cluster)["freeMiB"]) == ([], 2 * 12036 - 4000))


def test_any_image_starts_and_one_that_cannot_load_the_limiter_is_reported(cluster, tmp_path):
    systems = {"old": libcs.glibc("2.17"), "new": libcs.glibc("2.39"), "musl": libcs.musl(), "static": libcs.static()}
    for name, libc in systems.items():
        program = {"image": images.hello(cluster.sandbox, tmp_path, name, libc), "command": ["/hello", "hold"]}
        cluster.create(tenant(name, changes=program, mem=2048))
    for name in systems:
        says(cluster, name, "^hello")
        assert log(cluster, name) == ["hello"]

    def reported():
        return sorted(each["pod"] for each in status(cluster)["unenforced"]) == ["musl", "static"]

    eventually(reported)
    eventually(lambda: condition(cluster.allocations_of("musl")["main"], "Enforced")["status"] == "False")
    assert [metric(cluster, "container_unenforced", pod=name) for name in systems] == [0, 0, 1, 1]


def test_a_crowd_starts_at_once_and_one_killed_meanwhile_holds_nobody_up(cluster):
    five = "for n in 1 2 3 4 5; do use-gpu take=512 sleep=1 & done"
    cluster.create(tenant("p0", f"{five}; kill -9 $!; wait; echo done; {STAY}", on="eight-80g", mem=4096))
    cluster.create(
        *(tenant(f"p{n}", f"{five}; wait; echo done; {STAY}", on="eight-80g", mem=4096) for n in range(1, CROWD))
    )

    for number in range(CROWD):
        says(cluster, f"p{number}", "^done")
        assert log(cluster, f"p{number}").count("take=512: ok") >= (5 if number else 4)


def test_booked_compute_is_guaranteed_and_the_rest_is_shared(cluster):
    uuid = cluster.devices("two-12g")[0]["uuid"]
    cluster.create(*(allocation(f"c{share}", memory="1Gi", compute=share, uuids=[uuid]) for share in (30, 0)))
    cluster.create(tenant("booked", "exec use-gpu graphs=600", uses="c30", gpu=1))
    says(cluster, "booked", "kernels after")
    share_settles(cluster, "booked", 80, 100, over=3)

    # Left to the driver, the slice would get a quarter.
    three = "use-gpu kernels=600 >/dev/null & use-gpu kernels=600 >/dev/null & exec use-gpu kernels=600"
    cluster.create(tenant("neighbour", three, uses="c0", gpu=1))
    says(cluster, "neighbour", "kernels after")
    share_settles(cluster, "booked", 54, 66)
    share_settles(cluster, "neighbour", 10, 16)
    assert metric(cluster, "device_compute_used_ratio", uuid=uuid) > 0.8
    assert metric(cluster, "container_compute_used_seconds_total", pod="booked") > 3  # Over half of 6 s, just now.

    cluster.patch("GPUAllocation", "c30", {"spec": {"compute": 80}})
    share_settles(cluster, "booked", 80, 90)

    cluster.delete("Pod", "neighbour")
    share_settles(cluster, "booked", 91, 100, over=3)


def test_an_allocation_says_when_its_compute_cannot_be_measured(cluster, fault):
    def conditions(pod):
        return {each["type"]: each for each in cluster.allocations_of(pod)["main"]["status"]["conditions"]}

    cluster.create(tenant("booked", "exec use-gpu kernels=600", mem=1000, cores=30), tenant("unbooked", mem=1000))
    says(cluster, "booked", "kernels after")
    cluster.in_phase("Pod", "unbooked", "Running")
    for index in (0, 1):
        fault("two-12g", index, "samples=unsupported")
    enforced = eventually(lambda: conditions("booked")["Enforced"])
    assert (enforced["status"], enforced["reason"]) == ("False", "ComputeUnmeasured")
    cluster.event(cluster.allocations_of("booked")["main"]["metadata"]["name"], "Not Supported")
    assert (conditions("booked")["Ready"]["status"], list(conditions("unbooked"))) == ("True", ["Ready"])
    series = ["container_compute_used_ratio", "container_compute_used_seconds_total", "slice_compute_used_ratio"]
    assert [metric(cluster, name, pod="booked") for name in series] == [None] * 3

    for index in (0, 1):
        fault("two-12g", index, "clear")
    eventually(lambda: list(conditions("booked")) == ["Ready"])
    eventually(lambda: all(metric(cluster, name, pod="booked") for name in series))
