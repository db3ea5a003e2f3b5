# Part of a GPU, in HAMi's format.
apiVersion: v1
kind: Pod
metadata:
  name: inference
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: localhost/sandbox:dev
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 12000 # MiB; or a size such as 12Gi
          nvidia.com/gpucores: 30 # percent
