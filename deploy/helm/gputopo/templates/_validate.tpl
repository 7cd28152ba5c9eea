{{/* Refuses values that would install, and then not work or grant too much. */}}
{{- define "gputopo.validate" -}}
{{- if not (has .Values.vendor (list "nvidia" "amd")) }}
{{- fail "vendor must be nvidia or amd" }}
{{- end }}
{{- if eq .Values.vendor "amd" }}
{{- $amd := .Values.amd }}
{{- if ne 1 (list $amd.deviceResource $amd.runtimeClassName $amd.privileged | compact | len) }}
{{- fail "vendor=amd needs exactly one of amd.deviceResource, amd.runtimeClassName and amd.privileged" }}
{{- end }}
{{- if hasPrefix "amd.com/" $amd.deviceResource }}
{{- fail "amd.deviceResource must be shareable: amd.com/ resources take a GPU away from jobs" }}
{{- end }}
{{- if and $amd.privileged .Values.featureFile.enabled .Values.featureFile.asRoot }}
{{- fail "amd.privileged with featureFile.asRoot would make the agent root on the node; set featureFile.asRoot=false" }}
{{- end }}
{{- end }}
{{- if and .Values.metrics.serviceMonitor.enabled (not .Values.metrics.enabled) }}
{{- fail "metrics.serviceMonitor needs metrics.enabled" }}
{{- end }}
{{- if and .Values.tls.certManager.enabled (not .Values.tls.enabled) }}
{{- fail "tls.certManager needs tls.enabled" }}
{{- end }}
{{- end }}
