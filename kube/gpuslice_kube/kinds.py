"""The kinds of object that gpuslice reads or writes, and their URLs."""

from dataclasses import dataclass

from gpuslice_crds import names


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = f"/apis/{self.group}" if self.group else "/api"
        scope = f"namespaces/{namespace}" if namespace else ""
        return "/".join(filter(None, [root, self.version, scope, self.plural, name, subresource]))


PODS = Kind("", "v1", "pods")
NODES = Kind("", "v1", "nodes")
LEASES = Kind("coordination.k8s.io", "v1", "leases")
PRIORITY_CLASSES = Kind("scheduling.k8s.io", "v1", "priorityclasses")
ALLOCATIONS = Kind(names.GROUP, names.VERSION, "gpuallocations")
GPU_NODES = Kind(names.GROUP, names.VERSION, "gpunodes")
QUOTAS = Kind("", "v1", "resourcequotas")
EVENTS = Kind("", "v1", "events")
NAMESPACES = Kind("", "v1", "namespaces")
SECRETS = Kind("", "v1", "secrets")
DEPLOYMENTS = Kind("apps", "v1", "deployments")
STATEFUL_SETS = Kind("apps", "v1", "statefulsets")
DAEMON_SETS = Kind("apps", "v1", "daemonsets")
CRDS = Kind("apiextensions.k8s.io", "v1", "customresourcedefinitions")
MUTATING_WEBHOOKS = Kind("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations")
VALIDATING_WEBHOOKS = Kind("admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations")
SERVICE_ACCOUNTS = Kind("", "v1", "serviceaccounts")
CLAIMS = Kind("resource.k8s.io", "v1", "resourceclaims")
CLAIM_TEMPLATES = Kind("resource.k8s.io", "v1", "resourceclaimtemplates")
DEVICE_CLASSES = Kind("resource.k8s.io", "v1", "deviceclasses")
