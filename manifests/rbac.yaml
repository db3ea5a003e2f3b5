apiVersion: v1
kind: Namespace
metadata:
  name: gpuslice-system
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpuslice-operator, namespace: gpuslice-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpuslice-operator}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, update] # Patching an annotation is what wakes a waiting pod.
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [gpuslice.dev]
    resources: [gpuallocations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gpuslice.dev]
    resources: [gpuallocations/status]
    verbs: [update]
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes]
    verbs: [get, list, watch]
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuslice-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-operator}
subjects: [{kind: ServiceAccount, name: gpuslice-operator, namespace: gpuslice-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpuslice-scheduler, namespace: gpuslice-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuslice-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: gpuslice-scheduler, namespace: gpuslice-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuslice-scheduler-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: gpuslice-scheduler, namespace: gpuslice-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpuslice-agent, namespace: gpuslice-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpuslice-agent}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [gpuslice.dev]
    resources: [gpuallocations]
    verbs: [list, watch]
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes]
    verbs: [list, watch, create]
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuslice-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-agent}
subjects: [{kind: ServiceAccount, name: gpuslice-agent, namespace: gpuslice-system}]
