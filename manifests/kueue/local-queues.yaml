# Apply these in each namespace that submits Jobs.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: slices
spec:
  clusterQueue: slices
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: whole-cards
spec:
  clusterQueue: whole-cards
