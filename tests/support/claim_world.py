"""A World with what Kubernetes 1.34 does about ResourceClaims: the scheduler's plugin, and the claim controller.

Each pod has one claim. The same steps meet the real programs in tests/e2e/test_resource_claims.py.
"""

from gpuslice_kube import kinds
from gpuslice_operator.admission.mutation import mutate_for_claims
from gpuslice_operator.placement.fleet import Why
from tests.support.live_world import LiveWorld
from tests.support.manifests import claim, device_class
from tests.support.model_api import HOME, name_of
from tests.support.wishes import is_live
from tests.support.world import World

FINALIZER = "resource.kubernetes.io/delete-protection"
_GENERATED = "resource.kubernetes.io/pod-claim-name"


class ClaimWorld(World):
    def __init__(self, **cards_by_node):
        super().__init__(**cards_by_node)
        self.api.put(kinds.DEVICE_CLASSES, device_class("gpuslice.dev"))
        self._versions_tried = {}
        """By pod UID: of the claim with which the scheduler last tried it."""

    @property
    def claims(self):
        return self.api.objects[kinds.CLAIMS]

    def create_claim(self, name, namespace=HOME, **metadata):
        """The name ends with its MiB."""
        body = claim(name, memory=f"{name.rpartition('-')[2]}Mi")
        body["metadata"] |= {"namespace": namespace} | metadata
        if name_of(body) not in self.claims:
            self.api.put(kinds.CLAIMS, body | {"status": {}})

    def create_claiming(self, body, namespace=HOME):
        body["metadata"]["namespace"] = namespace
        mutate_for_claims(body, ["nvidia"], ["default-scheduler"], None, {})
        self.api.put(kinds.PODS, body | {"status": {}})

    def claim_of(self, pod):
        entries = [*pod["spec"].get("resourceClaims", ()), *pod["status"].get("resourceClaimStatuses", ())]
        name = next((each["resourceClaimName"] for each in entries if "resourceClaimName" in each), "")
        return self.claims.get(name_of({"metadata": pod["metadata"] | {"name": name}}))

    def held_by(self, pod_name):
        """A claim's slice is the pod's once kubelet would prepare the claim, and the agent would answer."""
        pod = self.pods[pod_name]
        if "resourceClaims" not in pod["spec"]:
            return super().held_by(pod_name)
        found, node = self.claim_of(pod), self.node_of(pod_name)
        if not (node and found and _uid(pod) in _reserved(found)):
            return []
        labelled = (e for e in self.allocations.values() if _uid(found) in e["metadata"].get("labels", {}).values())
        return [each for each in labelled if each["status"].get("nodeName") == node]

    # The scheduler

    def schedulable(self):
        """It tries a pod again when its claim changes, and not at all while that is missing or being deleted."""
        for pod in self.pods.values():
            if (found := self.claim_of(pod)) and self._versions_tried.get(_uid(pod)) != _version(found):
                self.tried.pop(_uid(pod), None)
        return [each for each in super().schedulable() if "resourceClaims" not in each["spec"] or self._usable(each)]

    def filter(self, body, choose=lambda nodes: nodes[0]):
        if (found := self.claim_of(body)) is None:
            return super().filter(body, choose)
        self._versions_tried[_uid(body)] = _version(found)
        if not (nodes := self.candidates(body)):
            if "allocation" in found["status"] and set(_reserved(found)) <= {_uid(body)}:
                self._set_status(found, allocation=None, reservedFor=None)  # In the hope of a better one.
            return self.refuse(body, Why("Unschedulable", "cannot allocate all claims"))
        if body["spec"]["schedulerName"] != "foreign":
            return super().filter(body, choose)
        self._reserve(body)
        return self.api.edit(kinds.PODS, name_of(body), {"spec": {"nodeName": choose(nodes)}})

    def candidates(self, body):
        nodes = super().candidates(body)
        if (found := self.claim_of(body)) is None:
            return nodes
        if "allocation" not in found["status"]:
            return []  # We publish no devices from which it could allocate.
        terms = found["status"]["allocation"].get("nodeSelector", {}).get("nodeSelectorTerms")
        return [node for node in nodes if not terms or node in terms[0]["matchFields"][0]["values"]]

    def bind(self, body, node):
        """It reserves the claim before it calls the extender."""
        if "resourceClaims" in body["spec"] and not (self._usable(body) and self._reserve(body)):
            return self.to_bind.remove((body, node))
        return super().bind(body, node)

    def refuse(self, body, why):
        """What a failed binding reserved has been taken back by now."""
        if (found := self.claim_of(body)) and _uid(body) in _reserved(found):
            left = [each for each in found["status"]["reservedFor"] if each["uid"] != _uid(body)]
            self._set_status(found, reservedFor=left or None)
        super().refuse(body, why)

    def _usable(self, pod):
        found = self.claim_of(pod)
        return found and "deletionTimestamp" not in found["metadata"]

    def _reserve(self, pod):
        """The API server refuses this for a claim with no allocation."""
        found = self.claim_of(pod)
        if "allocation" in found["status"] and _uid(pod) not in _reserved(found):
            entry = {"resource": "pods", "name": pod["metadata"]["name"], "uid": _uid(pod)}
            self._set_status(found, reservedFor=[*found["status"].get("reservedFor", ()), entry])
        return "allocation" in found["status"]

    def _set_status(self, found, **status):
        self.api.edit(kinds.CLAIMS, name_of(found), {"status": status})

    # The controller

    def control_claims(self):
        for pod in [each for each in self.pods.values() if "resourceClaims" in each["spec"] and not _is_done(each)]:
            self._sync_pod(pod)
        staying = {_uid(each) for each in self.pods.values() if not _is_done(each)}
        for found in list(self.claims.values()):
            self._sync_claim(found, staying)

    def _sync_pod(self, pod):
        template = pod["spec"]["resourceClaims"][0].get("resourceClaimTemplateName")
        if "deletionTimestamp" in pod["metadata"]:
            return
        if template and "resourceClaimStatuses" not in pod["status"]:
            name, owner = f"{_uid(pod)}-{template}", {"kind": "Pod", "uid": _uid(pod)}
            self.create_claim(
                name, pod["metadata"]["namespace"], annotations={_GENERATED: "gpu"}, ownerReferences=[owner]
            )
            status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
            self.api.edit(kinds.PODS, name_of(pod), {"status": status})
        elif pod["spec"].get("nodeName") and self._usable(pod):
            self._reserve(pod)

    def _sync_claim(self, found, staying):
        metadata, reserved = found["metadata"], found["status"].get("reservedFor", [])
        valid = [each for each in reserved if each["uid"] in staying]
        if valid != reserved:
            self._set_status(found, reservedFor=valid or None)
        if valid:
            return
        if FINALIZER in metadata.get("finalizers", ()) and (reserved or "deletionTimestamp" in metadata):
            self._set_status(found, allocation=None)
            self.api.edit(kinds.CLAIMS, name_of(found), {"metadata": {"finalizers": None}})
        elif any(owner["uid"] not in staying for owner in metadata.get("ownerReferences", ())):
            self.api.remove(kinds.CLAIMS, name_of(found))

    def run_until_quiet(self, after_each=lambda: None, schedule=True):
        for _ in range(100):
            super().run_until_quiet(after_each, schedule)
            version = self.api.version
            self.control_claims()
            if self.api.version == version:
                return
        raise AssertionError("the operator and the claim controller never come to rest")


class LiveClaimWorld(ClaimWorld, LiveWorld):
    pass


def _is_done(pod):
    return not is_live(pod) or ("deletionTimestamp" in pod["metadata"] and not pod["spec"].get("nodeName"))


def _reserved(found):
    return [each["uid"] for each in found["status"].get("reservedFor", ())]


def _uid(body):
    return body["metadata"]["uid"]


def _version(body):
    return body["metadata"]["resourceVersion"]
