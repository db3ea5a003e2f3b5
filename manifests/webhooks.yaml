# Written by `make generate`; do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuslice
webhooks:
- name: pods.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: gpuslice.dev/managed
      operator: NotIn
      values:
      - 'true'
      - 'false'
    - key: hami.io/webhook
      operator: NotIn
      values:
      - ignore
  matchConditions:
  - name: in-scope
    expression: '!(object.?metadata.?labels[?''gpuslice.dev/managed''].orValue('''') in [''true'', ''false'']) &&
      object.?metadata.?labels[?''hami.io/webhook''].orValue('''') != ''ignore'''
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.?metadata.?annotations.orValue({}) || (object.?spec.?containers.orValue([])
      + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
      r.exists(name, name in [''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'',
      ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'', ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'',
      ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'', ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'',
      ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'', ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'',
      ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'', ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'',
      ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'', ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'',
      ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core''] || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'',
      ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'', ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'',
      ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'', ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C'']
      || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'') || name.startsWith(''volcano.sh/gpu-number'')
      || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: namespace-pods.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: gpuslice.dev/managed
      operator: In
      values:
      - 'true'
  matchConditions:
  - name: in-scope
    expression: '!(object.?metadata.?labels[?''gpuslice.dev/managed''].orValue('''') in [''true'', ''false'']) &&
      object.?metadata.?labels[?''hami.io/webhook''].orValue('''') != ''ignore'''
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.?metadata.?annotations.orValue({}) || (object.?spec.?containers.orValue([])
      + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
      r.exists(name, name in [''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'',
      ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'', ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'',
      ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'', ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'',
      ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'', ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'',
      ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'', ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'',
      ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'', ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'',
      ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core''] || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'',
      ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'', ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'',
      ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'', ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C'']
      || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'') || name.startsWith(''volcano.sh/gpu-number'')
      || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: opted-in-pods.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /pods
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConditions:
  - name: in-scope
    expression: object.?metadata.?labels[?'gpuslice.dev/managed'].orValue('') == 'true'
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.?metadata.?annotations.orValue({}) || (object.?spec.?containers.orValue([])
      + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
      r.exists(name, name in [''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'',
      ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'', ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'',
      ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'', ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'',
      ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'', ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'',
      ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'', ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'',
      ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'', ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'',
      ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core''] || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'',
      ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'', ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'',
      ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'', ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C'']
      || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'') || name.startsWith(''volcano.sh/gpu-number'')
      || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: workloads.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /workloads
  rules:
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - deployments
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - statefulsets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - daemonsets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - replicasets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - jobs
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  namespaceSelector:
    matchExpressions:
    - key: gpuslice.dev/managed
      operator: NotIn
      values:
      - 'true'
      - 'false'
    - key: hami.io/webhook
      operator: NotIn
      values:
      - ignore
  matchConditions:
  - name: in-scope
    expression: '!(object.spec.template.?metadata.?labels[?''gpuslice.dev/managed''].orValue('''') in [''true'',
      ''false'']) && object.spec.template.?metadata.?labels[?''hami.io/webhook''].orValue('''') != ''ignore'''
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.spec.template.?metadata.?annotations.orValue({}) || (object.spec.template.?spec.?containers.orValue([])
      + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
      r.exists(name, name in [''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'',
      ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'', ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'',
      ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'', ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'',
      ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'', ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'',
      ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'', ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'',
      ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'', ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'',
      ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core''] || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'',
      ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'', ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'',
      ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'', ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C'']
      || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'') || name.startsWith(''volcano.sh/gpu-number'')
      || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: namespace-workloads.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /workloads
  rules:
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - deployments
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - statefulsets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - daemonsets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - replicasets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - jobs
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  namespaceSelector:
    matchExpressions:
    - key: gpuslice.dev/managed
      operator: In
      values:
      - 'true'
  matchConditions:
  - name: in-scope
    expression: '!(object.spec.template.?metadata.?labels[?''gpuslice.dev/managed''].orValue('''') in [''true'',
      ''false'']) && object.spec.template.?metadata.?labels[?''hami.io/webhook''].orValue('''') != ''ignore'''
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.spec.template.?metadata.?annotations.orValue({}) || (object.spec.template.?spec.?containers.orValue([])
      + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
      r.exists(name, name in [''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'',
      ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'', ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'',
      ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'', ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'',
      ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'', ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'',
      ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'', ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'',
      ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'', ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'',
      ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core''] || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'',
      ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'', ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'',
      ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'', ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C'']
      || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'') || name.startsWith(''volcano.sh/gpu-number'')
      || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: opted-in-workloads.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /workloads
  rules:
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - deployments
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - statefulsets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - daemonsets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - replicasets
    operations:
    - CREATE
    - UPDATE
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - jobs
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  matchConditions:
  - name: in-scope
    expression: object.spec.template.?metadata.?labels[?'gpuslice.dev/managed'].orValue('') == 'true'
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.spec.template.?metadata.?annotations.orValue({}) || (object.spec.template.?spec.?containers.orValue([])
      + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
      r.exists(name, name in [''nvidia.com/gpumem'', ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'',
      ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'', ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'',
      ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'', ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'',
      ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'', ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'',
      ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'', ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'',
      ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'', ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'',
      ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core''] || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'',
      ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'', ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'',
      ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'', ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C'']
      || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'') || name.startsWith(''volcano.sh/gpu-number'')
      || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: cronjobs.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /workloads
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - cronjobs
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  namespaceSelector:
    matchExpressions:
    - key: gpuslice.dev/managed
      operator: NotIn
      values:
      - 'true'
      - 'false'
    - key: hami.io/webhook
      operator: NotIn
      values:
      - ignore
  matchConditions:
  - name: in-scope
    expression: '!(object.spec.jobTemplate.spec.template.?metadata.?labels[?''gpuslice.dev/managed''].orValue('''')
      in [''true'', ''false'']) && object.spec.jobTemplate.spec.template.?metadata.?labels[?''hami.io/webhook''].orValue('''')
      != ''ignore'''
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({})
      || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c,
      [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r, r.exists(name, name in [''nvidia.com/gpumem'',
      ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'', ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'',
      ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'', ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'',
      ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'', ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'',
      ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'', ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'',
      ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'', ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'',
      ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'', ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core'']
      || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'', ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'',
      ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'', ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'',
      ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C''] || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'')
      || name.startsWith(''volcano.sh/gpu-number'') || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: namespace-cronjobs.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /workloads
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - cronjobs
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  namespaceSelector:
    matchExpressions:
    - key: gpuslice.dev/managed
      operator: In
      values:
      - 'true'
  matchConditions:
  - name: in-scope
    expression: '!(object.spec.jobTemplate.spec.template.?metadata.?labels[?''gpuslice.dev/managed''].orValue('''')
      in [''true'', ''false'']) && object.spec.jobTemplate.spec.template.?metadata.?labels[?''hami.io/webhook''].orValue('''')
      != ''ignore'''
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({})
      || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c,
      [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r, r.exists(name, name in [''nvidia.com/gpumem'',
      ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'', ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'',
      ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'', ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'',
      ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'', ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'',
      ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'', ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'',
      ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'', ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'',
      ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'', ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core'']
      || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'', ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'',
      ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'', ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'',
      ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C''] || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'')
      || name.startsWith(''volcano.sh/gpu-number'') || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
- name: opted-in-cronjobs.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /workloads
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - cronjobs
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  matchConditions:
  - name: in-scope
    expression: object.spec.jobTemplate.spec.template.?metadata.?labels[?'gpuslice.dev/managed'].orValue('') ==
      'true'
  - name: asks-for-a-device
    expression: '''gpuslice.dev/allocation'' in object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({})
      || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c,
      [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r, r.exists(name, name in [''nvidia.com/gpumem'',
      ''nvidia.com/gpumem-percentage'', ''nvidia.com/gpucores'', ''volcano.sh/vgpu-memory'', ''volcano.sh/vgpu-memory-percentage'',
      ''volcano.sh/vgpu-cores'', ''aliyun.com/gpu-mem'', ''aliyun.com/gpu-count'', ''huawei.com/Ascend910A-memory'',
      ''huawei.com/Ascend910A-core'', ''huawei.com/Ascend910B2-memory'', ''huawei.com/Ascend910B2-core'', ''huawei.com/Ascend910B3-memory'',
      ''huawei.com/Ascend910B3-core'', ''huawei.com/Ascend910B4-1-memory'', ''huawei.com/Ascend910B4-1-core'', ''huawei.com/Ascend910B4-memory'',
      ''huawei.com/Ascend910B4-core'', ''huawei.com/Ascend310P-memory'', ''huawei.com/Ascend310P-core'', ''huawei.com/Ascend910C-memory'',
      ''huawei.com/Ascend910C-core'', ''huawei.com/Ascend910B'', ''huawei.com/Ascend910B-memory'', ''huawei.com/Ascend910B-core'']
      || ((name in [''gpuslice.dev/slot'', ''nvidia.com/gpu'', ''volcano.sh/vgpu-number'', ''huawei.com/Ascend910A'',
      ''huawei.com/Ascend910B2'', ''huawei.com/Ascend910B3'', ''huawei.com/Ascend910B4-1'', ''huawei.com/Ascend910B4'',
      ''huawei.com/Ascend310P'', ''huawei.com/Ascend910C''] || name.startsWith(''nvidia.com/mig-'') || name.startsWith(''volcano.sh/gpu-memory'')
      || name.startsWith(''volcano.sh/gpu-number'') || name.startsWith(''aliyun.com/gpu-core'')) && r[name] != ''0''))))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpuslice
webhooks:
- name: allocations.gpuslice.dev
  admissionReviewVersions:
  - v1
  sideEffects: None
  timeoutSeconds: 15
  clientConfig:
    service:
      namespace: gpuslice-system
      name: gpuslice-webhook
      path: /allocations
  rules:
  - apiGroups:
    - gpuslice.dev
    apiVersions:
    - v1alpha1
    resources:
    - gpuallocations
    operations:
    - CREATE
    - UPDATE
  failurePolicy: Ignore
  objectSelector:
    matchExpressions:
    - key: gpuslice.dev/pod-uid
      operator: DoesNotExist
  matchConditions:
  - name: spec-changed
    expression: oldObject == null || oldObject.spec != object.spec
