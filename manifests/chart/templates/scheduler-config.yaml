{{- $resources := include "gpuslice.resources" . | fromYaml -}}
{{- $ports := include "gpuslice.ports" . | fromYaml -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuslice-scheduler
  namespace: {{ .Release.Namespace }}
  labels: { {{- include "gpuslice.label" . -}} }
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    # The operator leads while the scheduler in its pod holds this Lease.
    leaderElection:
      leaderElect: true
      resourceName: gpuslice-scheduler
      resourceNamespace: {{ .Release.Namespace }}
    clientConnection: {qps: 1000, burst: 2000}
    # With less, the extender sees only a sample, and a pod waits although a node has room.
    percentageOfNodesToScore: 100
    # Every event in the cluster requeues the pods that an extender refused, so only a long back-off keeps a crowd
    # of them behind new pods. From 1.33 an idle scheduler does not wait for it; before, a woken pod would have to.
    podMaxBackoffSeconds: {{ semverCompare ">=1.33.0-0" .Capabilities.KubeVersion.Version | ternary 120 2 }}
    profiles:
      - schedulerName: gpuslice-scheduler
        # Only a user's explicit preferences may outweigh the extender's packing.
        plugins:
          score:
            disabled:
              - name: NodeResourcesFit
              - name: NodeResourcesBalancedAllocation
              - name: ImageLocality
        pluginConfig:
          - name: PodTopologySpread
            args: {defaultingType: List, defaultConstraints: []}
      # For scope.hostPods. It is always there, so that switching that off strands no pod.
      - schedulerName: gpuslice-host-scheduler
    extenders:
      - urlPrefix: {{ if .Values.operator.hostNetwork }}https{{ else }}http{{ end }}://127.0.0.1:{{ $ports.extender }}
        {{- if .Values.operator.hostNetwork }}
        {{- $keys := include "gpuslice.extenderKeys" . }}
        enableHTTPS: true
        tlsConfig: {caFile: {{ $keys }}, certFile: {{ $keys }}, keyFile: {{ $keys }}}
        {{- end }}
        filterVerb: filter
        prioritizeVerb: prioritize
        bindVerb: bind
        preemptVerb: preempt
        weight: 1
        nodeCacheCapable: true
        httpTimeout: 30s
        managedResources:
          # Handles: kubelet fails a pod beyond the advertised slots, so the scheduler must count them.
          {{- range $resources.handles }}
          - {name: {{ . }}}
          {{- end }}
          # The extender checks the totals itself, since it can say what is lacking in numbers.
          {{- range concat $resources.totals $resources.amounts }}
          - {name: {{ . }}, ignoredByScheduler: true}
          {{- end }}
