{{- /* OpenShift admits a pod that touches the host only if its account may use an SCC that allows it. */}}
{{- if include "gpuslice.onOpenShift" . }}
{{- $constraints := dict "gpuslice-agent" "privileged" }}
{{- if .Values.operator.hostNetwork }}{{ $_ := set $constraints "gpuslice-operator" "hostnetwork-v2" }}{{ end }}
{{- range $account, $constraint := $constraints }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}-scc
  namespace: {{ $.Release.Namespace }}
  labels: { {{- include "gpuslice.label" $ -}} }
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ $constraint }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account }}-scc
  namespace: {{ $.Release.Namespace }}
  labels: { {{- include "gpuslice.label" $ -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}-scc}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- end }}
