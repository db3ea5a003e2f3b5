# Not for kubectl: add this to Kueue's own Configuration, and restart Kueue. See docs/kueue.md.
#
# A slice costs example.com/gpu-mib, a name that only Kueue sees, and a whole card costs nvidia.com/gpu.
resources:
  excludeResourcePrefixes:
    - gpuslice.dev/
    - nvidia.com/gpucores
  transformations:
    # This changes nothing alone. But Kueue lets the -1 below cancel only what a transformation has made.
    - input: nvidia.com/gpu
      strategy: Replace
      outputs:
        nvidia.com/gpu: 1
    - input: nvidia.com/gpumem
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs:
        example.com/gpu-mib: 1
        nvidia.com/gpu: -1 # A slice is no whole card. Kueue stops at 0.
    - input: nvidia.com/gpumem-percentage
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs:
        example.com/gpu-mib: "245.76" # A hundredth of your largest card, here of 24576 MiB.
        nvidia.com/gpu: -1
