{{- if .Values.aggregator.enabled }}
{{- $aggregator := list . "aggregator" }}
{{- $name := include "gputopo.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gputopo.metadata" $aggregator | nindent 2 }}
spec:
  replicas: {{ .Values.aggregator.replicas }}
  selector:
    matchLabels:
      {{- include "gputopo.selector" $aggregator | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gputopo.labels" $aggregator | nindent 8 }}
      {{- with .Values.aggregator.groups }}
      annotations:
        # New groups restart the pods.
        checksum/groups: {{ sha256sum . | quote }}
      {{- end }}
    spec:
      {{- include "gputopo.pod" (list . .Values.aggregator false) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gputopo.selector" $aggregator | nindent 14 }}
      containers:
        - name: topoctl
          {{- include "gputopo.image" . | nindent 10 }}
          command: [/usr/bin/topoctl]
          args:
            - serve
            - --log-format=json
            - --nodes=dns:{{ $name }}-agent.{{ .Release.Namespace }}.svc:{{ .Values.agent.port }}
            - --listen=unix:/run/gputopo/cluster.sock
            - --listen={{ .Values.bindAddress }}:{{ .Values.aggregator.port }}
            {{- if .Values.tls.enabled }}
            - --tls-cert=/etc/gputopo/client/tls.crt
            - --tls-key=/etc/gputopo/client/tls.key
            - --tls-ca=/etc/gputopo/client/ca.crt
            - --serve-tls-cert=/etc/gputopo/aggregator/tls.crt
            - --serve-tls-key=/etc/gputopo/aggregator/tls.key
            - --serve-tls-ca=/etc/gputopo/aggregator/ca.crt
            {{- else }}
            - --insecure
            {{- end }}
            {{- if .Values.aggregator.groups }}
            - --groups=/etc/gputopo/groups/groups.conf
            {{- end }}
            {{- range .Values.aggregator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # This is for `kubectl exec ... -- topoctl status`.
            - {name: TOPOCTL_CLUSTER, value: "unix:/run/gputopo/cluster.sock"}
          ports:
            - {name: grpc, containerPort: {{ .Values.aggregator.port }}}
          {{- include "gputopo.probes" "/run/gputopo/cluster.sock" | nindent 10 }}
          {{- include "gputopo.containerSecurity" dict | nindent 10 }}
          resources: {{ toJson .Values.aggregator.resources }}
          volumeMounts:
            - {name: run, mountPath: /run/gputopo}
            {{- if .Values.tls.enabled }}
            - {name: client-tls, mountPath: /etc/gputopo/client, readOnly: true}
            - {name: aggregator-tls, mountPath: /etc/gputopo/aggregator, readOnly: true}
            {{- end }}
            {{- if .Values.aggregator.groups }}
            - {name: groups, mountPath: /etc/gputopo/groups, readOnly: true}
            {{- end }}
      volumes:
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- if .Values.tls.enabled }}
        - name: client-tls
          secret: {secretName: {{ include "gputopo.secret" (list . "client") }}, defaultMode: 0440}
        - name: aggregator-tls
          secret: {secretName: {{ include "gputopo.secret" $aggregator }}, defaultMode: 0440}
        {{- end }}
        {{- if .Values.aggregator.groups }}
        - name: groups
          configMap: {name: {{ $name }}-aggregator}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gputopo.metadata" $aggregator | nindent 2 }}
spec:
  selector:
    {{- include "gputopo.selector" $aggregator | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.aggregator.port }}, targetPort: grpc}
{{- with .Values.aggregator.groups }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gputopo.metadata" $aggregator | nindent 2 }}
data:
  groups.conf: {{ quote . }}
{{- end }}
{{- end }}
