{{- if .Values.networkPolicy.enabled }}
{{- $agent := list . "agent" }}
{{- $aggregator := list . "aggregator" }}
{{- $policy := .Values.networkPolicy }}
{{- /* A rule with an empty `from` admits everyone, so such a rule is left out. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gputopo.metadata" $agent | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gputopo.selector" $agent | nindent 6 }}
  # An agent dials nobody, so it gets no egress rule.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ .Values.agent.port }}}]
      from:
        - podSelector:
            matchLabels:
              {{- include "gputopo.selector" $aggregator | nindent 14 }}
        {{- range $policy.agentClients }}
        - {{ toJson . }}
        {{- end }}
    {{- if and .Values.metrics.enabled $policy.metricsClients }}
    - ports: [{port: {{ .Values.metrics.port }}}]
      from: {{ toJson $policy.metricsClients }}
    {{- end }}
{{- if .Values.aggregator.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gputopo.metadata" $aggregator | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gputopo.selector" $aggregator | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with $policy.aggregatorClients }}
  ingress:
    - ports: [{port: {{ $.Values.aggregator.port }}}]
      from: {{ toJson . }}
  {{- end }}
  egress:
    # Any gputopo agent, so that one aggregator can also watch the other vendor's release.
    - ports: [{port: {{ .Values.agent.port }}}]
      to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: gputopo, app.kubernetes.io/component: agent}
    # The resolver may be a pod or a cache on the node, so this names no peer.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
{{- end }}
