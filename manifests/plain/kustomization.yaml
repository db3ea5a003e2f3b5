# Written by `make generate`; do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- install.yaml
images:
- name: localhost/gpuslice
  newTag: 0.1.0
- name: registry.k8s.io/kube-scheduler
  newTag: v1.34.3
