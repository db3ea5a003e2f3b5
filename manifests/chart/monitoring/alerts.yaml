# Prometheus alert rules. Load this file as it is, or set the chart's monitoring.alerts.
groups:
  - name: gpuslice
    rules:
      - alert: GpusliceHasNoLeader
        expr: (sum(gpuslice_operator_leader) or vector(0)) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No gpuslice operator leads, so no GPU pod is placed.
          description: Running pods are not affected. Run `gpuslice doctor`.
      - alert: GpusliceWritesFail
        expr: sum(rate(gpuslice_operator_write_errors_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing the operator's writes.
          description: The leader's log names them. Look for a quota or an admission policy on GPUAllocations.
      - alert: GpusliceCertificateExpires
        expr: (gpuslice_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate has less than 14 days left.
          description: It should have been replaced by now. The operator's log says why it was not.
      - alert: GpusliceNodeTakesNoSlices
        expr: gpuslice_node_trouble{reason!="Cordoned"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} takes no slices: {{ $labels.reason }}."
          description: Run `gpuslice doctor`.
      - alert: GpusliceDeviceUnhealthy
        expr: gpuslice_device_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.index }} of node {{ $labels.node }} is unhealthy.
          description: Run `gpuslice top --node {{ $labels.node }}` for the reason and the tenants.
      - alert: GpusliceRequestsWait
        expr: sum by (reason) (gpuslice_waiting_requests) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "GPU requests have been waiting for half an hour: {{ $labels.reason }}."
          description: Run `gpuslice why -A`.
      - alert: GpusliceSliceExceeded
        expr: gpuslice_allocation_memory_excess_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.allocation }} uses more GPU memory than its slice."
          description: Its neighbours may run out. See the allocation's conditions.
