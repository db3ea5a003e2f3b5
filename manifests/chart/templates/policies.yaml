{{- /* What RBAC cannot say. The API server enforces these itself, so they hold while the operator is down. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-agent-own-node
  labels: { {{- include "gpuslice.label" . -}} }
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [gpuslice.dev]
        apiVersions: ["*"]
        resources: [gpunodes, gpunodes/status]
        operations: [CREATE, UPDATE]
        scope: Cluster
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpuslice-agent'
  validations:
    - expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may write only the GPUNode of the node that its pod runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-allocation-records
  labels: { {{- include "gpuslice.label" . -}} }
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [gpuslice.dev]
        apiVersions: ["*"]
        resources: [gpuallocations]
        operations: [CREATE, UPDATE]
        scope: Namespaced
  matchConditions:
    # That leaves out the operator, the garbage collector, and whoever restores a backup.
    - name: by-one-who-may-not-write-a-status
      expression: "!authorizer.requestResource.subresource('status').check('update').allowed()"
  variables:
    - name: versions
      expression: "oldObject == null ? [object] : [object, oldObject]"
  validations:
    - expression: variables.versions.all(v, !v.metadata.?labels[?'gpuslice.dev/pod-uid'].hasValue())
      message: >-
        metadata.labels[gpuslice.dev/pod-uid]: an allocation with this label belongs to a pod, and only the operator
        writes it; change the pod, or declare an allocation without the label
      reason: Forbidden
    - expression: >-
        oldObject == null || !('gpuslice.dev/in-use' in oldObject.metadata.?finalizers.orValue([])) ||
        'gpuslice.dev/in-use' in object.metadata.?finalizers.orValue([])
      message: "metadata.finalizers: gpuslice.dev/in-use stays while pods use the allocation; delete those pods"
      reason: Forbidden
{{- range list "gpuslice-agent-own-node" "gpuslice-allocation-records" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: { {{- include "gpuslice.label" $ -}} }
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
