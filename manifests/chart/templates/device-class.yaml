{{- if include "gpuslice.servesClaims" . }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpuslice.dev
  labels: { {{- include "gpuslice.label" . -}} }
spec:
  # No ResourceSlice has this driver, so no scheduler allocates such a claim by itself.
  selectors:
    - cel: {expression: device.driver == "gpuslice.dev"}
{{- end }}
