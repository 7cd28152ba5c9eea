{{/* Short enough for the longest suffix to fit in 63 characters. */}}
{{- define "gputopo.name" -}}
{{- contains "gputopo" .Release.Name | ternary .Release.Name (printf "%s-gputopo" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "gputopo.selector" -}}
app.kubernetes.io/name: gputopo
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gputopo.labels" -}}
{{ include "gputopo.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ COMPONENT), and names the object after the component. */}}
{{- define "gputopo.metadata" -}}
name: {{ include "gputopo.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gputopo.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ ROLE), where ROLE is agent, client or aggregator. */}}
{{- define "gputopo.secret" -}}
{{- $root := first . -}}
{{- $named := get $root.Values.tls (printf "%sSecret" (last .)) -}}
{{- if $named -}}
{{ $named }}
{{- else if and (eq (last .) "aggregator") (not $root.Values.tls.certManager.enabled) -}}
{{ include "gputopo.secret" (list $root "agent") }}
{{- else -}}
{{ include "gputopo.name" $root }}-{{ last . }}-tls
{{- end -}}
{{- end }}

{{- define "gputopo.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What both pods share. Takes (list $ VALUES_OF_THE_COMPONENT RUNS_AS_ROOT). */}}
{{- define "gputopo.pod" -}}
automountServiceAccountToken: false
{{- /* A Service named topod would set TOPOD_PORT. */}}
enableServiceLinks: false
terminationGracePeriodSeconds: 10
securityContext:
  runAsNonRoot: {{ not (last .) }}
  runAsUser: {{ last . | ternary 0 65532 }}
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (index . 1) "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a dict, in which `privileged` and `readsKernelLog` may be set. Kubernetes equates privilege
with escalation. */}}
{{- define "gputopo.containerSecurity" -}}
securityContext:
  privileged: {{ .privileged | default false }}
  allowPrivilegeEscalation: {{ .privileged | default false }}
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- if .readsKernelLog }}
    add: [SYSLOG]
    {{- end }}
{{- end }}

{{/* The kubelet's gRPC probe cannot speak TLS, so these ask over the Unix socket that is given. An
aggregator that knows no agent yet is alive but not ready, and a restart would not help it. */}}
{{- define "gputopo.probes" -}}
{{- $ready := list "/usr/bin/topoctl" "ping" (printf "--nodes=unix:%s" .) -}}
{{- $alive := append $ready "--alive" -}}
startupProbe:
  exec: {command: {{ toJson $alive }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 30
readinessProbe:
  exec: {command: {{ toJson $ready }}}
  periodSeconds: 10
  timeoutSeconds: 5
livenessProbe:
  exec: {command: {{ toJson $alive }}}
  periodSeconds: 30
  timeoutSeconds: 5
{{- end }}
