{{- /*
The webhooks that move pods which ask for no device. As for the scope, a pod's label beats its namespace's, which beats
the default, and the operator knows the namespace selectors by these names.
*/}}
{{- define "gpuslice.hostPodWebhooks" -}}
{{- $label := "gpuslice.dev/host-pods" }}
{{- $levels := list "pod" "namespace" }}
{{- if eq (toString .Values.scope.hostPods) "true" }}{{ $levels = append $levels "default" }}{{ end }}
{{- $pods := dict "root" . "pod" "object" "path" "host-pods" "failurePolicy" "Ignore" "operations" (list "CREATE" "UPDATE") }}
{{- $_ := set $pods "kinds" (list (dict "group" "" "version" "v1" "plural" "pods")) }}
{{- range $levels }}
{{ include "gpuslice.webhook" (merge (dict "name" (print "host-pods-by-" .)) $pods) }}
  reinvocationPolicy: Never
  objectSelector:
    matchExpressions:
      {{- if eq . "pod" }}
      - {key: {{ $label }}, operator: In, values: ["true"]}
      {{- else }}
      - {key: {{ $label }}, operator: NotIn, values: ["true", "false"]}
      - {key: gpuslice.dev/managed, operator: NotIn, values: ["false"]}
      {{- end }}
  matchConditions:
    - name: may-move
      expression: {{ regexReplaceAll "\\s+" (include "gpuslice.may-move" $pods | trim) " " | quote }}
{{- end }}
{{- end }}

{{- /* Never a pod that our scheduler needs in order to run. An update must not move a pod back, which is forbidden. */}}
{{- define "gpuslice.may-move" -}}
object.spec.?schedulerName.orValue('') == 'default-scheduler' && (request.operation == 'UPDATE'
? oldObject.spec.schedulerName == 'gpuslice-host-scheduler'
: object.spec.?nodeName.orValue('') == '' && !(request.namespace in ['kube-system', '{{ .root.Release.Namespace }}']) &&
!object.spec.?priorityClassName.orValue('').startsWith('system-') &&
!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') &&
!({{ include "gpuslice.asks-for-a-device" . }}))
{{- end }}
