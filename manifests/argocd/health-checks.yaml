# Teaches Argo CD the health of both kinds. Without it, a Pending allocation leaves its application green.
#   kubectl -n argocd patch configmap argocd-cm --patch-file manifests/argocd/health-checks.yaml
# Argo CD gives these scripts no string library.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.gpuslice.dev_GPUAllocation: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, edit = conditions.Ready, conditions.UpToDate
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the gpuslice operator"}
    end
    if ready.reason == "GaveWay" then -- That is what Git asked for, and it may last.
      return {status = "Healthy", message = ready.message}
    end
    if ready.status ~= "True" then
      -- Degraded fails a sync, so it is kept for a lost slice and for a request that no node could hold.
      local hopeless = status.phase == "Bound" or ready.reason == "TooLarge" or ready.reason == "TooFewDevices"
      return {status = hopeless and "Degraded" or "Progressing", message = ready.message}
    end
    if edit ~= nil and edit.status == "False" then
      -- An edit that waits for pods must not hold up the wave that would replace them.
      local has_pods = status.phase == "Template" or #(status.pods or {}) > 0
      return {status = has_pods and "Healthy" or "Progressing", message = edit.message}
    end
    return {status = "Healthy", message = ready.message}
  resource.customizations.health.gpuslice.dev_GPUNode: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the gpuslice operator"}
    end
    -- A cordon is what Git asked for. Suspended would hold up the waves after it.
    if ready.reason == "Cordoned" then
      return {status = "Healthy", message = ready.message}
    end
    for _, device in ipairs(status.devices or {}) do
      if not device.healthy then
        return {status = "Degraded", message = ready.message}
      end
    end
    local all_cordoned = ready.reason == "NoUsableDevice" and (status.deviceCount or 0) > 0
    if ready.status == "True" or all_cordoned then
      return {status = "Healthy", message = ready.message}
    end
    local passing = {
      NodeGone = true, AgentNotReady = true, AgentNotConnected = true,
      NotRegistered = true, Stopped = true, DriverReleased = true,
    }
    return {status = passing[ready.reason] and "Progressing" or "Degraded", message = ready.message}
