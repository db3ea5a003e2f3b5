"""`top`, `why` and `usage` for a user with rights in one namespace; and `why` of a workload."""

import json
import re

import pytest

from tests.support.cluster import Cluster, eventually
from tests.support.commands import as_json, gpuslice, metric, user_with
from tests.support.manifests import allocation, cron_job, deployment, gang, job, pod, quota


@pytest.fixture
def neighbour(cluster):
    """It holds 9000 MiB and 60% of the T4's 14910."""
    cluster.allocated("t4", 0)
    other = Cluster(cluster.sandbox, has_kubelets=False)
    other.create(pod("secret-project", on="t4", mem=9000, cores=60))
    cluster.allocated("t4", 9000)
    yield other
    other.close()


@pytest.fixture
def tenant(cluster, neighbour):
    """Runs a command with the role `view` in the test's namespace, and checks that it names no other tenant."""
    login = user_with(cluster, "view")

    def run(*arguments):
        result = gpuslice(cluster, *arguments, kubeconfig=login)
        assert result.exit_code == 0, result.stderr
        assert "secret" not in result.stdout and neighbour.namespace not in result.stdout
        return json.loads(result.stdout) if "--output=json" in arguments else result.stdout

    return run


def why(tenant, name):
    return tenant("why", name, "--output=json")["items"]


def test_a_tenant_goes_from_a_waiting_pod_to_a_request_that_fits(cluster, neighbour):
    login = user_with(cluster, "edit", may="create gpuallocations")

    def as_tenant(*arguments, stdin=None):
        done = cluster.kubectl(f"--kubeconfig={login}", *arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr

    def asking_for(mib):
        return json.dumps(deployment(pod("web", on="t4", mem=mib), strategy={"type": "Recreate"}))

    def why_web():
        return gpuslice(cluster, "why", "deploy/web", kubeconfig=login).stdout

    as_tenant("apply", "--filename=-", stdin=asking_for(6500))
    eventually(lambda: "waits for room" in why_web())
    told = why_web()

    assert "GPU 0 has 5910 MiB free (14910 allocatable, 9000 allocated)" in told
    assert "nodes are available" not in told and "[" not in told
    advised = re.search(r"Smallest change:\n  ask for (\d+) MiB instead of 6500 MiB", told)[1]
    as_tenant("apply", "--filename=-", stdin=asking_for(advised))
    eventually(lambda: "has 1 pod, and none waits" in why_web())
    cluster.allocated("t4", 14910)


@pytest.mark.parametrize(
    ("waiter", "summary", "change"),
    [
        (pod("w", on="t4", mem=1000, cores=50), "waits for room", "ask for 40% compute instead of 50%"),
        (pod("w", on="t4", gpu=1), "waits for room", "ask for 5910 MiB instead of a whole GPU"),
        (pod("w", on="a100", gpu=3, mem=1000), "asks for more devices", "ask for 2 GPUs instead of 3"),
        (pod("w", mem=99000), "is too large for every node", "ask for 81920 MiB instead of 99000 MiB"),
        (pod("w", mem=7000, spec={"nodeName": "t4"}), "waits for room", "ask for 5910 MiB"),
        (allocation("w", on="t4", memory="7000Mi"), "waits for room", "ask for 5910 MiB"),
        (pod("w", uses="absent"), "waits for its GPUAllocation", "create that GPUAllocation"),
        (gang("w", 3, count=1, mem=1000)[0], "waits for the rest of its gang", "create the rest"),
    ],
    ids=["compute", "whole", "count", "too-large", "pinned", "allocation", "missing", "gang"],
)
def test_a_tenants_why_has_a_remedy_for_each_sort_of_wait(cluster, tenant, waiter, summary, change):
    cluster.create(waiter)

    (answer,) = eventually(lambda: [each for each in why(tenant, waiter["metadata"]["name"]) if each["changes"]])

    assert answer["summary"].startswith(summary)
    assert answer["changes"][0].startswith(change)


def test_a_tenant_over_quota_learns_what_to_end_and_top_agrees(cluster, tenant):
    cluster.create(quota(mem=5000), pod("small", on="a10", mem=500), pod("large", on="a10", mem=3000, cores=20))
    eventually(lambda: metric(cluster.sandbox, "operator", "gpuslice_namespace_limit", namespace=cluster.namespace))
    cluster.bound("small"), cluster.bound("large")
    cluster.create(pod("over", on="a10", mem=2500))
    cluster.unschedulable("over", "ResourceQuota")

    (answer,) = tenant("why", "--output=json")["items"]

    assert (answer["summary"], answer["changes"]) == (
        "waits for quota",
        [
            "ask for 1500 MiB instead of 2500 MiB: that fitted at the last try",
            "end pod large, which frees 3000 MiB of the quota",
            "have an administrator raise limits.nvidia.com/gpumem of ResourceQuota gpus from 5000 to 6000",
        ],
    )
    lines = [" ".join(line.split()) for line in tenant("top").splitlines()]
    assert lines[1] == f"{cluster.namespace}/large (main) a10 GPU 0 3000 - - 20%"
    assert (
        tenant("top", "--output=json")["namespaces"] == as_json(cluster, "top", "-n", cluster.namespace)["namespaces"]
    )
    report = tenant("usage", "--output=json")
    assert [(row["workload"], row["allocatedMiB"]) for row in report["rows"]] == [
        ("pod/large", 3000),
        ("pod/small", 500),
    ]
    assert report["total"]["freedCards"] is None


def test_a_reservation_that_gave_way_does_not_say_to_whom(cluster, neighbour, tenant):
    cluster.create(allocation("spare", on="t4", memory="5000Mi", reclaim="WhenUnused"))
    cluster.in_phase("GPUAllocation", "spare", "Bound")
    neighbour.create(pod("secret-too", on="t4", mem=5000, spec=neighbour.priority(10)))
    cluster.in_phase("GPUAllocation", "spare", "Pending")

    assert "for a pod of another namespace, of priority 10" in tenant("why", "spare")
    assert "gave way" in tenant("top")


def test_a_tenant_is_told_plainly_what_it_may_not_see(cluster, neighbour):
    login = user_with(cluster, "view")
    for arguments in (["usage", "-A"], ["top", "-A"], ["usage", "-n", neighbour.namespace]):
        result = gpuslice(cluster, *arguments, kubeconfig=login)
        assert (result.exit_code, result.stdout) == (1, "")
        assert "forbidden" in result.stderr and "ask for that right" in result.stderr


def stateful_set(of):
    return deployment(of, serviceName="none") | {"kind": "StatefulSet"}


@pytest.mark.parametrize(
    ("spelling", "make"), [("deploy", deployment), ("statefulsets.apps", stateful_set), ("Job", job)]
)
def test_why_tells_of_a_workload_that_could_create_no_pod(cluster, tenant, spelling, make):
    hard = {"requests.nvidia.com/gpu": "1"}
    cluster.create({"kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": hard}})
    eventually(lambda: cluster.get("ResourceQuota", "one")["status"]["used"])
    cluster.create(make(pod("w", gpu=2, mem=1000)))

    (answer,) = eventually(lambda: [each for each in why(tenant, f"{spelling}/w") if each["waiting"]])

    assert answer["summary"] == "has no pod, and cannot create one"
    assert "requested: requests.nvidia.com/gpu=2" in answer["recorded"]

    cluster.delete("ResourceQuota", "one")
    eventually(lambda: why(tenant, f"{spelling}/w")[0]["summary"] == "has 1 pod, and none waits for a device")


def test_why_tells_of_replicas_once_and_follows_owners_of_any_kind(cluster, neighbour):
    assert cluster.apply(cron_job(pod("nightly", on="t4", mem=4000))).returncode == 0
    assert "has no pod" in gpuslice(cluster, "why", "cj/nightly", "-n", cluster.namespace).stdout
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": "lab", "uid": "1", "controller": True}
    replicas = deployment(pod("web", on="t4", mem=4000), replicas=4)
    cluster.create(replicas | {"metadata": {"name": "web", "ownerReferences": [owner]}})
    eventually(lambda: len(cluster.list("Pod")) == 4), cluster.allocated("t4", 13000)

    def told():
        return gpuslice(cluster, "why", "notebook/lab", "-n", cluster.namespace).stdout

    text = eventually(lambda: "The same goes for" in (text := told()) and text.count("Smallest change") == 1 and text)
    assert text.startswith(f"Notebook {cluster.namespace}/lab has 4 pods, of which 3 wait\n")
    assert "ask for 1910 MiB instead of 4000 MiB" in text
