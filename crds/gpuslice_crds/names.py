"""Every name that gpuslice puts on a Kubernetes object."""

from gpuslice_crds import ascend

GROUP = "gpuslice.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

NAMESPACE = "gpuslice-system"
SCHEDULER = "gpuslice-scheduler"
HAMI_SCHEDULER = "hami-scheduler"
FINALIZER = f"{GROUP}/in-use"

MANAGED = f"{GROUP}/managed"
"""The label that puts a node, namespace or pod in scope, and the key of our taint."""
HAMI_OPT_OUT = ("hami.io/webhook", "ignore")
"""A label that also puts a namespace or pod out of scope, unless it has ours too."""
GATE = f"{GROUP}/allocation"
"""The scheduling gate that keeps a pod from a foreign scheduler until its reservation's node is known."""

# Annotations of a GPUNode, and HAMi's of a Node: the UUIDs of devices that take no new slices, comma-separated.
CORDON = f"{GROUP}/cordon"
ALL_DEVICES = "all"
HAMI_CORDON = "hami.io/device-cordon"

# Annotations that users put on a pod.
ALLOCATION = f"{GROUP}/allocation"
COLOCATE = f"{GROUP}/colocate"
CONTAINERS = f"{GROUP}/containers"
POLICY = f"{GROUP}/policy"

# Annotations that the operator puts on a pod.
WAITING = f"{GROUP}/waiting"
WOKEN = f"{GROUP}/woken"
PREEMPTING_ON = f"{GROUP}/preempting-on"
SENT_TO = f"{GROUP}/sent-to"

# Labels, then annotations, of a pod's own allocations.
POD_UID = f"{GROUP}/pod-uid"
CONTAINER = f"{GROUP}/container"
POD_NAME = f"{GROUP}/pod"
ROLE = f"{GROUP}/role"
ORDER = f"{GROUP}/order"

# Handles: the resources that the agent registers. Kubelet calls the agent for any container that has one.
NVIDIA_GPU = "nvidia.com/gpu"
VOLCANO_NUMBER = "volcano.sh/vgpu-number"
SLOT = f"{GROUP}/slot"
VENDOR_HANDLES = {"nvidia": (NVIDIA_GPU, VOLCANO_NUMBER), "ascend": tuple(chip.handle for chip in ascend.CHIPS)}
HANDLES = (*VENDOR_HANDLES["nvidia"], *VENDOR_HANDLES["ascend"], SLOT)
SLOTS_PER_HANDLE = 256

EVICTION_MARKER = f"{NVIDIA_GPU}-slice-holder"
"""A resource that is asked for with an amount of 0, so that NVIDIA's GPU Operator takes the pod for a GPU pod."""

# The dialects' amounts. They are per device and cannot be added up, so nodes advertise more than can be asked for.
HAMI_AMOUNTS = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
VOLCANO_AMOUNTS = ("volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores")
GPUSHARE_AMOUNTS = ("aliyun.com/gpu-mem", "aliyun.com/gpu-count")
VENDOR_AMOUNTS = {
    "nvidia": (*HAMI_AMOUNTS, *VOLCANO_AMOUNTS, *GPUSHARE_AMOUNTS),
    "ascend": (
        *(f"huawei.com/{word}-memory" for word in (*ascend.BY_WORD, *ascend.OLD_WORDS)),
        *(f"huawei.com/{word}" for word in ascend.OLD_WORDS),
    ),
}
AMOUNTS = (*VENDOR_AMOUNTS["nvidia"], *VENDOR_AMOUNTS["ascend"])

# Node totals, for schedulers and autoscalers that only add integers.
TOTAL_MEMORY = f"{GROUP}/memory"
TOTAL_SHARE = f"{GROUP}/share"
TOTALS = (TOTAL_MEMORY, TOTAL_SHARE)
SHARES_PER_DEVICE = 1000

PRESENCE_PATH = "/presence/{node}"
"""The agent's WebSocket, which stays open while kubelet is connected."""

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
ASCEND_VISIBLE_DEVICES = "ASCEND_VISIBLE_DEVICES"
ASCEND_VNPU_SPECS = "ASCEND_VNPU_SPECS"


def handles_for(vendor: str, model: str) -> tuple[str, ...]:
    """A node has only its own devices' handles, so that any scheduler sends a pod to the right kind."""
    if vendor == "ascend":
        chip = ascend.chip_of(model)
        return (chip.handle,) if chip else ()
    return VENDOR_HANDLES[vendor]
