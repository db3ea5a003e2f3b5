# Installs gpuslice from your clone of this repository. Set repoURL and image.repository.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: gpuslice
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/gpuslice.git
    targetRevision: main
    path: manifests/chart
    helm:
      valuesObject:
        image:
          repository: images.example.com/gpuslice
  destination:
    server: https://kubernetes.default.svc
    namespace: gpuslice-system
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: privileged # The agent needs the host's devices and folders.
