{{- $labels := merge (include "gpuslice.label" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpuslice
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: { {{- include "gpuslice.label" . -}} }
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true # The namespace, pod and container of a series are the tenant's, not the agent's.
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuslice
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuslice-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  gpuslice.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
