"""Every name that gpuslice puts on a Kubernetes object."""

GROUP = "gpuslice.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

NAMESPACE = "gpuslice-system"
SCHEDULER = "gpuslice-scheduler"
FINALIZER = f"{GROUP}/in-use"

MANAGED = f"{GROUP}/managed"
"""The label that puts a node, namespace or pod in scope, and the key of our taint."""

# Annotations that users put on a pod.
ALLOCATION = f"{GROUP}/allocation"
COLOCATE = f"{GROUP}/colocate"
CONTAINERS = f"{GROUP}/containers"

# Annotations that the operator puts on a pod.
WAITING = f"{GROUP}/waiting"
WOKEN = f"{GROUP}/woken"

# Labels, then annotations, of a pod's own allocations.
POD_UID = f"{GROUP}/pod-uid"
CONTAINER = f"{GROUP}/container"
POD_NAME = f"{GROUP}/pod"
ROLE = f"{GROUP}/role"
ORDER = f"{GROUP}/order"

# Handles: the resources that the agent registers. Kubelet calls the agent for any container that has one.
NVIDIA_GPU = "nvidia.com/gpu"
SLOT = f"{GROUP}/slot"
HANDLES = (NVIDIA_GPU, SLOT)
SLOTS_PER_HANDLE = 256

# Node totals, for schedulers and autoscalers that only add integers.
TOTAL_MEMORY = f"{GROUP}/memory"
TOTAL_SHARE = f"{GROUP}/share"
TOTALS = (TOTAL_MEMORY, TOTAL_SHARE)
SHARES_PER_DEVICE = 1000

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
