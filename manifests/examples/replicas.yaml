# A template: each replica gets its own slice of this shape.
apiVersion: gpuslice.dev/v1alpha1
kind: GPUAllocation
metadata:
  name: worker
spec:
  sharing: PerPod
  memory: 6Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
      annotations:
        gpuslice.dev/allocation: worker
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: localhost/sandbox:dev
          resources:
            limits:
              nvidia.com/gpu: 1
