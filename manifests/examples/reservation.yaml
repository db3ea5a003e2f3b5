# A slice that is reserved before its pod exists, and is still there after it.
apiVersion: gpuslice.dev/v1alpha1
kind: GPUAllocation
metadata:
  name: notebook
spec:
  memory: 20Gi
  compute: 50
  models: [A100]
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    gpuslice.dev/allocation: notebook
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: jupyter
      image: localhost/sandbox:dev
      resources:
        limits:
          nvidia.com/gpu: 1
