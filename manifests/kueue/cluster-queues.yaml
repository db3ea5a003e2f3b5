# Quotas for four cards of 24576 MiB: the memory of two for slices, and two whole. See docs/kueue.md.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpuslice
spec:
  nodeLabels:
    gpuslice.dev/managed: "true"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: slices
spec:
  namespaceSelector: {}
  preemption:
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, example.com/gpu-mib, nvidia.com/gpu]
      flavors:
        - name: gpuslice
          resources:
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
            - {name: example.com/gpu-mib, nominalQuota: 49152}
            - {name: nvidia.com/gpu, nominalQuota: 0} # Keep it 0, so that whole cards stay out.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: whole-cards
spec:
  namespaceSelector: {}
  preemption:
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: gpuslice
          resources:
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
            - {name: nvidia.com/gpu, nominalQuota: 2}
