# Objects as the first release stores them, with every field. Later ones must keep opening them: never edit this file.
apiVersion: gpuslice.dev/v1alpha1
kind: GPUAllocation
metadata:
  name: stored-reservation
  finalizers: [gpuslice.dev/in-use]
spec:
  vendor: nvidia
  count: 1
  memory: 20Gi
  compute: 30
  sharing: Shared
  models: [A100]
  excludeModels: [PCIe]
  modelMatch: Words
  uuids: [GPU-a, GPU-b]
  excludeUUIDs: [GPU-c]
  sameNuma: true
  nodePolicy: least-waste
  devicePolicy: spread
  variables: AliyunGiB
  nodeSelector: {zone: a}
  tolerations: [{key: team, operator: Equal, value: vision, effect: NoSchedule}]
  priorityClassName: system-cluster-critical
status:
  phase: Bound
  nodeName: n1
  devices: [{uuid: GPU-a, index: 0, memoryMiB: 20480, compute: 30, whole: false}]
  sharing: Shared
  pods: [{name: new, uid: 11111111-1111-4111-8111-111111111111}]
  vacating:
    - nodeName: n2
      devices: [{uuid: GPU-b, index: 1, memoryMiB: 20480, compute: 30, whole: false}]
      pods: [{name: old, uid: 22222222-2222-4222-8222-222222222222}]
      since: "2026-01-01T00:00:00Z"
  summary: {devices: "0", memory: 20480Mi, compute: 30%, reason: ""}
  conditions:
    - {type: Ready, status: "True", reason: Reserved, message: holds it, lastTransitionTime: "2026-01-01T00:00:00Z"}
  observedGeneration: 1
---
apiVersion: gpuslice.dev/v1alpha1
kind: GPUAllocation
metadata:
  name: stored-main-33333333
  labels: {gpuslice.dev/pod-uid: 33333333-3333-4333-8333-333333333333, gpuslice.dev/container: main}
  annotations: {gpuslice.dev/pod: stored, gpuslice.dev/role: sidecar, gpuslice.dev/order: "1"}
  finalizers: [gpuslice.dev/in-use]
spec: {vendor: ascend, count: 1, memoryPercent: 25, compute: 0, sharing: Exclusive}
status:
  phase: Bound
  nodeName: n3
  devices:
    - {uuid: NPU-a, index: 2, memoryMiB: 8192, compute: 25, whole: false, template: vir05_1c_8g, aiCores: 5, aiCPUs: 1}
  observedGeneration: 1
---
apiVersion: gpuslice.dev/v1alpha1
kind: GPUNode
metadata:
  name: stored-node
  annotations: {gpuslice.dev/cordon: GPU-a, gpuslice.dev/faults-cleared: new riser}
spec:
  unschedulable: false
  maxSlicesPerDevice: 12
  memoryOvercommit: 1.5
  devices: [{uuid: GPU-a, unschedulable: true, memoryMiB: 40000}]
status:
  devices:
    - uuid: GPU-a
      index: 0
      vendor: nvidia
      model: NVIDIA A100-SXM4-80GB
      minor: 3
      memoryMiB: 81920
      allocatableMiB: 40000
      unmanagedMiB: 512
      usedMiB: 22016
      numaNode: 0
      links: [1]
      healthy: false
      reason: Xid 48
  refused: [{uid: u1, resourceVersion: "7", message: GPU 0 is unhealthy}]
  overuse: [{uid: u2, namespace: team, name: greedy, uuid: GPU-a, usedMiB: 21504, limitMiB: 20480}]
  unenforced: [{uid: u2, namespace: team, name: greedy, pod: static, container: main}]
  unrecorded:
    - namespace: team
      podUid: 44444444-4444-4444-8444-444444444444
      container: main
      reservation: lost
      devices: [{uuid: GPU-a, index: 0, memoryMiB: 1024, compute: 0, whole: false}]
  usage: [{uuid: GPU-a, index: 0, allocatedMiB: 21504, freeMiB: 0, compute: 30, slices: 2}]
  deviceCount: 1
  models: 1x NVIDIA A100-SXM4-80GB
  allocatableMiB: 40000
  allocatedMiB: 21504
  freeMiB: 0
  slices: 2
  conditions:
    - {type: AgentReady, status: "True", reason: Serving, message: serving, lastTransitionTime: "2026-01-01T00:00:00Z"}
  observedGeneration: 1
