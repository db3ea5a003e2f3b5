"""The resource names by which pods ask for NVIDIA's GPUs, in each peer's format."""

GPU = "nvidia.com/gpu"
VOLCANO_NUMBER = "volcano.sh/vgpu-number"

HAMI_AMOUNTS = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
VOLCANO_AMOUNTS = ("volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores")
GPUSHARE_AMOUNTS = ("aliyun.com/gpu-mem", "aliyun.com/gpu-count")

EVICTION_MARKER = f"{GPU}-slice-holder"
"""A resource that is asked for with an amount of 0, so that NVIDIA's GPU Operator takes the pod for a GPU pod."""
