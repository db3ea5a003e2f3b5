{{- define "gpuslice.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .name }}
  labels: { {{- include "gpuslice.label" .root -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote .role }}}
subjects: [{kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace }}}]
{{- end }}
{{- range list "gpuslice-operator" "gpuslice-agent" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels: { {{- include "gpuslice.label" $ -}} }
---
{{ include "gpuslice.binding" (dict "root" $ "name" . "role" . "account" .) }}
---
{{- end }}
{{- /* A pod has one account, so the scheduler uses the operator's. */}}
{{ include "gpuslice.binding" (dict "root" . "name" "gpuslice-scheduler" "role" "system:kube-scheduler" "account" "gpuslice-operator") }}
---
{{ include "gpuslice.binding" (dict "root" . "name" "gpuslice-scheduler-volumes" "role" "system:volume-scheduler" "account" "gpuslice-operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-operator
  labels: { {{- include "gpuslice.label" . -}} }
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, update] # To wake a waiting pod, and to lift its scheduling gate.
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch] # To show what is held under our keys.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get] # To tell whether a pod that has gone will be replaced.
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  {{- if include "gpuslice.servesClaims" . }}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [patch] # For the finalizer and the placeholder.
  {{- end }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses, podgroups, workloads]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gpuslice]
    verbs: [list, watch, update]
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
kind: Role
metadata:
  name: gpuslice-operator
  namespace: {{ .Release.Namespace }}
  labels: { {{- include "gpuslice.label" . -}} }
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create] # RBAC cannot limit this verb to a name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gpuslice-webhook]
    verbs: [list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuslice-scheduler]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuslice-operator
  namespace: {{ .Release.Namespace }}
  labels: { {{- include "gpuslice.label" . -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuslice-operator}
subjects: [{kind: ServiceAccount, name: gpuslice-operator, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-agent
  labels: { {{- include "gpuslice.label" . -}} }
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
  # An admission policy limits the writes to the agent's own node.
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes]
    verbs: [list, watch, create]
  - apiGroups: [gpuslice.dev]
    resources: [gpunodes/status]
    verbs: [patch]
