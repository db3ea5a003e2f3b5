{{- /* Kubernetes itself adds view to edit, and edit to admin. Nobody gets a status. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-view
  labels: { {{- include "gpuslice.label" . }}, rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  # GPUNodes belong to no namespace, so only a ClusterRoleBinding shows them.
  - apiGroups: [gpuslice.dev]
    resources: [gpuallocations, gpunodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-edit
  labels: { {{- include "gpuslice.label" . }}, rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [gpuslice.dev]
    resources: [gpuallocations]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
{{- /* Not part of admin, which is a namespace's role: these settings concern every tenant of a node. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-node-admin
  labels: { {{- include "gpuslice.label" . -}} }
rules:
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes]
    verbs: [get, list, watch, create, update, patch, delete]
