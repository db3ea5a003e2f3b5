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
