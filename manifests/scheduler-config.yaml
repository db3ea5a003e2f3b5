# The configuration of gpuslice-scheduler: an unmodified kube-scheduler that runs beside the operator.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: gpuslice-scheduler
  resourceNamespace: gpuslice-system
clientConnection: {qps: 1000, burst: 2000}
# With less, the extender sees only a sample, and a pod waits although a node has room.
percentageOfNodesToScore: 100
# A woken pod has room held for it, so it should not sit out a long back-off.
podMaxBackoffSeconds: 2
profiles:
  - schedulerName: gpuslice-scheduler
    # Only a user's explicit preferences may outweigh the extender's packing.
    plugins:
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
    pluginConfig:
      - name: PodTopologySpread
        args: {defaultingType: List, defaultConstraints: []}
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 30s
    managedResources:
      # Handles: kubelet fails a pod beyond the advertised slots, so the scheduler must count them.
      - {name: nvidia.com/gpu}
      - {name: volcano.sh/vgpu-number}
      - {name: huawei.com/Ascend910A}
      - {name: huawei.com/Ascend910B2}
      - {name: huawei.com/Ascend910B3}
      - {name: huawei.com/Ascend910B4-1}
      - {name: huawei.com/Ascend910B4}
      - {name: huawei.com/Ascend310P}
      - {name: huawei.com/Ascend910C}
      - {name: gpuslice.dev/slot}
      # The extender checks the totals itself, since it can say what is lacking in numbers.
      - {name: gpuslice.dev/memory, ignoredByScheduler: true}
      - {name: gpuslice.dev/share, ignoredByScheduler: true}
      - {name: nvidia.com/gpumem, ignoredByScheduler: true}
      - {name: nvidia.com/gpumem-percentage, ignoredByScheduler: true}
      - {name: nvidia.com/gpucores, ignoredByScheduler: true}
      - {name: volcano.sh/vgpu-memory, ignoredByScheduler: true}
      - {name: volcano.sh/vgpu-memory-percentage, ignoredByScheduler: true}
      - {name: volcano.sh/vgpu-cores, ignoredByScheduler: true}
      - {name: aliyun.com/gpu-mem, ignoredByScheduler: true}
      - {name: aliyun.com/gpu-count, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910A-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B2-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B3-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-1-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend310P-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910C-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B, ignoredByScheduler: true}
