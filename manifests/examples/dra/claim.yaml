# Part of a GPU, as a ResourceClaim. Each pod gets its own from the template. It takes Kubernetes 1.34.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: small-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpuslice.dev}
      config:
        - opaque:
            driver: gpuslice.dev
            parameters: {memory: 1Gi, compute: 10, models: [A100]}
---
apiVersion: v1
kind: Pod
metadata:
  name: embedder
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: small-gpu}
  containers:
    - name: server
      image: localhost/sandbox:dev
      resources:
        claims: [{name: gpu}]
