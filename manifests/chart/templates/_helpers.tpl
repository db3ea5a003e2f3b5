{{/* A cluster has one gpuslice, so names are fixed. `gpuslice uninstall` finds everything by this label. */}}
{{- define "gpuslice.label" -}}
app.kubernetes.io/name: gpuslice
{{- end }}

{{- define "gpuslice.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Hosted clusters report versions such as v1.33.4-eks-1, for which there is no image. */}}
{{- define "gpuslice.schedulerImage" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $follows := printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch -}}
{{ .Values.scheduler.image.repository }}:{{ .Values.scheduler.image.tag | default $follows }}
{{- end }}

{{/* The vendors that are switched on, comma-separated. */}}
{{- define "gpuslice.vendors" -}}
{{- $on := list -}}
{{- range $name, $vendor := .Values.vendors }}{{ if $vendor.enabled }}{{ $on = append $on $name }}{{ end }}{{ end -}}
{{- if not $on }}{{ fail "vendors: all are switched off; set vendors.nvidia.enabled or vendors.ascend.enabled to true" }}{{ end -}}
{{ join "," $on }}
{{- end }}

{{/* The resource names of those vendors, as YAML, in the lists that generated/vocabulary.yaml has. */}}
{{- define "gpuslice.resources" -}}
{{- $known := .Files.Get "generated/vocabulary.yaml" | fromYaml -}}
{{- $lists := dict "handles" $known.handles "totals" $known.totals -}}
{{- range $vendor := include "gpuslice.vendors" . | splitList "," }}
{{- range $list, $names := get $known.vendors $vendor }}
{{- $_ := set $lists $list (concat (get $lists $list | default list) $names) }}
{{- end }}
{{- end -}}
{{ toYaml $lists }}
{{- end }}

{{/* Kubelet's --root-dir does not move this folder, so k3s and k0s keep the usual one. */}}
{{- define "gpuslice.devicePluginDir" -}}
{{- $usual := "/var/lib/kubelet/device-plugins" -}}
{{- $snap := "/var/snap/microk8s/common/var/lib/kubelet/device-plugins" -}}
{{ .Values.agent.kubelet.devicePluginDir | default (eq .Values.agent.kubelet.distribution "microk8s" | ternary $snap $usual) }}
{{- end }}
