import json

from gpuslice_operator.claims.broker import HOLD_SECONDS
from tests.support.cluster import eventually, throughout
from tests.support.manifests import pod

SELECTED_NODE = "volume.kubernetes.io/selected-node"
SIZE = {"storage": "1Gi"}


def waiting_for_a_volume(cluster):
    """Nothing provisions this class, so the scheduler waits for the test. Returns what the volume must have."""
    name = cluster.namespace
    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    storage |= {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"}
    wanted = {"storageClassName": name, "accessModes": ["ReadWriteOnce"]}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "cache"}}
    assert cluster.apply(storage, claim | {"spec": wanted | {"resources": {"requests": SIZE}}}).returncode == 0
    volumes = [{"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}]
    cluster.create(pod("server", on="a10", mem=20000, spec={"volumes": volumes}))
    stored = ("get", "pvc/cache", "--output=json")
    eventually(lambda: json.loads(cluster.kubectl(*stored).stdout)["metadata"]["annotations"][SELECTED_NODE] == "a10")
    cluster.create(pod("later", on="a10", mem=10000))
    cluster.unschedulable("later")
    return wanted | {"claimRef": {"namespace": name, "name": "cache"}}


def test_a_pod_keeps_its_room_while_its_volume_is_made(cluster):
    wanted = waiting_for_a_volume(cluster)
    throughout(HOLD_SECONDS + 5, lambda: "nodeName" not in cluster.get("Pod", "later")["spec"])

    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": cluster.namespace}}
    spec = wanted | {"capacity": SIZE, "csi": {"driver": "slow.example.com", "volumeHandle": "cache"}}
    assert cluster.apply(volume | {"spec": spec}).returncode == 0
    assert cluster.bound("server")["nodeName"] == "a10"


def test_the_room_is_given_up_with_the_volume(cluster):
    waiting_for_a_volume(cluster)

    assert cluster.kubectl("delete", "pvc/cache", "--wait=false").returncode == 0
    cluster.kubectl("patch", "pvc/cache", "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    assert cluster.bound("later")["nodeName"] == "a10"
