{{- if .Values.metrics.serviceMonitor.enabled }}
{{- $agent := list . "agent" }}
{{- $secret := include "gputopo.secret" (list . "client") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gputopo.metadata" $agent | nindent 2 }}
    {{- with .Values.metrics.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "gputopo.selector" $agent | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      relabelings:
        # A pod's address changes with every rollout, and would start new series.
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: gputopo
        ca:
          secret: {name: {{ $secret }}, key: ca.crt}
        cert:
          secret: {name: {{ $secret }}, key: tls.crt}
        keySecret: {name: {{ $secret }}, key: tls.key}
      {{- end }}
{{- end }}
