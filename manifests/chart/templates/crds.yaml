{{- /* Here and not in crds/, where Helm would never upgrade them. */}}
{{- if .Values.crds.install }}
{{ .Files.Get "generated/crds.yaml" }}
{{- end }}
