{{- /*
The operator fills in each webhook's caBundle and namespaceSelector. A certificate made here would differ at each
render; and some platforms add to the selector, which server-side apply would take for a conflict.
*/}}
{{- define "gpuslice.webhook" -}}
- name: {{ .name }}.gpuslice.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 15
  failurePolicy: {{ .failurePolicy }}
  clientConfig:
    service:
      namespace: {{ .root.Release.Namespace }}
      name: gpuslice-webhook
      port: {{ .root.Values.webhook.servicePort }}
      path: /{{ .path }}
  rules:
    {{- range .kinds }}
    - apiGroups: [{{ quote .group }}]
      apiVersions: [{{ .version }}]
      resources: [{{ .plural }}]
      operations: {{ toJson $.operations }}
      scope: Namespaced
    {{- end }}
{{- end }}

{{- /*
A pod's own label beats its namespace's, which beats the default. One webhook's selectors cannot say that, so each
level has its own. The operator knows their namespace selectors by these prefixes. A pod's labels go to a selector,
which costs the API server far less than a condition; no selector reaches those of a template.
*/}}
{{- define "gpuslice.scopedWebhooks" -}}
{{- $vocabulary := .root.Files.Get "generated/vocabulary.yaml" | fromYaml }}
{{- $resources := include "gpuslice.resources" .root | fromYaml }}
{{- $ours := printf "%s.?metadata.?labels[?'gpuslice.dev/managed'].orValue('')" .pod }}
{{- $hami := printf "%s.?metadata.?labels[?'%s'].orValue('')" .pod $vocabulary.hamiOptOut.label }}
{{- $unlabelled := printf "!(%s in ['true', 'false']) && %s != '%s'" $ours $hami $vocabulary.hamiOptOut.value }}
{{- $levels := dict "opted-in-" (print $ours " == 'true'") "opted-in-namespace-" $unlabelled }}
{{- if eq .root.Values.scope.default "in" }}{{ $_ := set $levels "unlabelled-" $unlabelled }}{{ end }}
{{- range $prefix, $inScope := $levels }}
{{ include "gpuslice.webhook" (merge (dict "name" (print $prefix $.name)) $) }}
  reinvocationPolicy: {{ $.reinvocation }}
  {{- if eq $.pod "object" }}
  objectSelector:
    matchExpressions:
      {{- if eq $prefix "opted-in-" }}
      - {key: gpuslice.dev/managed, operator: In, values: ["true"]}
      {{- else }}
      - {key: gpuslice.dev/managed, operator: NotIn, values: ["true", "false"]}
      - {key: {{ $vocabulary.hamiOptOut.label }}, operator: NotIn, values: [{{ $vocabulary.hamiOptOut.value }}]}
      {{- end }}
  {{- end }}
  matchConditions:
    {{- if ne $.pod "object" }}
    - name: in-scope
      expression: {{ quote $inScope }}
    {{- end }}
    - name: asks-for-a-device
      expression: >-
        'gpuslice.dev/allocation' in {{ $.pod }}.?metadata.?annotations.orValue({}) ||
        ({{ $.pod }}.?spec.?containers.orValue([]) + {{ $.pod }}.?spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r, r.exists(name,
        name in {{ toJson $resources.read }} ||
        ((name in {{ toJson $resources.handles }}
        {{- range $resources.refusedPrefixes }} || name.startsWith('{{ . }}'){{ end }}) && r[name] != '0'))))
{{- end }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $writes := list "CREATE" "UPDATE" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuslice
  labels: { {{- include "gpuslice.label" . -}} }
webhooks:
  {{- /* Failing closed is safe because the conditions pass no pod that asks for nothing. */}}
  {{- $pods := dict "root" . "name" "pods" "path" "pods" "pod" "object" "operations" (list "CREATE") }}
  {{- $_ := set $pods "kinds" (list (dict "group" "" "version" "v1" "plural" "pods")) }}
  {{- $closed := dict "failurePolicy" .Values.webhook.failurePolicy "reinvocation" "IfNeeded" }}
  {{- include "gpuslice.scopedWebhooks" (merge $pods $closed) | trim | nindent 2 }}
  {{- /*
  These change nothing. They run in the mutating phase because the API server's own validation comes before the
  validating one, and refuses `500m` or `-1` without naming a spelling that works.
  */}}
  {{- range (.Files.Get "generated/vocabulary.yaml" | fromYaml).workloads }}
  {{- $open := dict "root" $ "path" "workloads" "operations" $writes "failurePolicy" "Ignore" "reinvocation" "Never" }}
  {{- include "gpuslice.scopedWebhooks" (merge $open .) | trim | nindent 2 }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpuslice
  labels: { {{- include "gpuslice.label" . -}} }
webhooks:
  {{- $allocations := dict "root" . "name" "allocations" "path" "allocations" "operations" $writes "failurePolicy" "Ignore" }}
  {{- $_ := set $allocations "kinds" (list (dict "group" "gpuslice.dev" "version" "v1alpha1" "plural" "gpuallocations")) }}
  {{- include "gpuslice.webhook" $allocations | nindent 2 }}
    objectSelector:
      matchExpressions: [{key: gpuslice.dev/pod-uid, operator: DoesNotExist}]
    matchConditions:
      - {name: spec-changed, expression: oldObject == null || oldObject.spec != object.spec}
{{- end }}
