{{- /* GKE admits the system priority classes only where a quota names them. This one is too large to limit anything. */}}
{{- $classes := list .Values.operator.priorityClassName .Values.agent.priorityClassName | compact | uniq }}
{{- if and $classes (dig "priorityQuota" true (.Values.platform | default dict)) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuslice-priority
  namespace: {{ .Release.Namespace }}
  labels: { {{- include "gpuslice.label" . -}} }
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
{{- end }}
