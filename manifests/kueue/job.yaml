# Two pods with a slice each, for which Kueue charges 16000 MiB.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  labels:
    kueue.x-k8s.io/queue-name: slices
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: localhost/sandbox:dev # The sandbox's image; put yours here.
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 8000 # Plain MiB. Kueue would read 8Gi as 8589934592 MiB.
              nvidia.com/gpucores: 30
