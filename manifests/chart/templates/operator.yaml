{{- define "gpuslice.operatorLabels" -}}
{ {{- include "gpuslice.label" . }}, app.kubernetes.io/component: operator}
{{- end }}
{{- define "gpuslice.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# The API server goes on calling a pod for a moment after it is told to stop.
lifecycle:
  preStop: {sleep: {seconds: 5}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuslice-operator
  namespace: {{ .Release.Namespace }}
  labels: {{ include "gpuslice.operatorLabels" . }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ include "gpuslice.operatorLabels" . }}
  template:
    metadata:
      labels: {{ include "gpuslice.operatorLabels" . }}
      annotations:
        checksum/scheduler-config: {{ include (print .Template.BasePath "/scheduler-config.yaml") . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: operator
        prometheus.io/scrape: "true"
        prometheus.io/port: "9400"
    spec:
      serviceAccountName: gpuslice-operator
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
      {{- with .Values.operator.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "gpuslice.operatorLabels" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "gpuslice.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --leader-election
            - --metrics-port=9400
            - --take-over={{ join "," .Values.scope.takeOver }}
            - --vendors={{ include "gpuslice.vendors" . }}
            {{- range $name, $vendor := .Values.vendors }}
            {{- if and $vendor.enabled $vendor.runtimeClass }}
            - --runtime-class={{ $name }}={{ $vendor.runtimeClass }}
            {{- end }}
            {{- end }}
            - --policy={{ .Values.placement.policy }}
            - {{ .Values.placement.preemption | ternary "--preemption" "--no-preemption" }}
            - --max-slices-per-device={{ .Values.placement.maxSlicesPerDevice }}
            - --gpushare-unit={{ .Values.formats.gpushareUnit }}
            - --hami-memory-factor={{ .Values.formats.hamiMemoryFactor }}
            - --volcano-memory-factor={{ .Values.formats.volcanoMemoryFactor }}
            {{- range .Values.operator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 9400}
          startupProbe:
            httpGet: {path: /healthz, port: 9400}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: 9400}
            periodSeconds: 5
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 5 # A hung process does not heed SIGTERM.
          readinessProbe:
            httpGet: {path: /readyz, port: 9400}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.operator.resources }}
          {{- include "gpuslice.confined" . | nindent 10 }}
        - name: scheduler
          image: {{ include "gpuslice.schedulerImage" . }}
          command: [kube-scheduler, --config=/etc/gpuslice/config.yaml, --secure-port=0]
          # It asks the operator: a scheduler whose operator is dead must give up the Lease. After its first restart it
          # may win it back; after the second, kubelet's back-off lets the other replica have it.
          livenessProbe:
            httpGet: {path: /healthz, port: 9400}
            initialDelaySeconds: 10
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "gpuslice.confined" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/gpuslice, readOnly: true}
      volumes:
        - name: scheduler-config
          configMap: {name: gpuslice-scheduler}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuslice-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{ include "gpuslice.operatorLabels" . }}
spec:
  selector: {{ include "gpuslice.operatorLabels" . }}
  ports:
    - {name: webhook, port: {{ .Values.webhook.servicePort }}, targetPort: webhook}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuslice-operator
  namespace: {{ .Release.Namespace }}
  labels: {{ include "gpuslice.operatorLabels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "gpuslice.operatorLabels" . }}
