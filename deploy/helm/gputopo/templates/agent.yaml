{{- include "gputopo.validate" . }}
{{- $agent := list . "agent" }}
{{- $amd := eq .Values.vendor "amd" | ternary .Values.amd dict }}
{{- $readsKernelLog := and .Values.kernelLog.enabled (not $amd.privileged) }}
{{- $isRoot := or $readsKernelLog (and .Values.featureFile.enabled .Values.featureFile.asRoot) }}
{{- $resources := deepCopy .Values.agent.resources }}
{{- with $amd.deviceResource }}
{{- $resources = merge $resources (dict "limits" (dict . 1)) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gputopo.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gputopo.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "gputopo.labels" $agent | nindent 8 }}
      {{- with .Values.expectations }}
      annotations:
        # New expectations restart the pods.
        checksum/expectations: {{ sha256sum . | quote }}
      {{- end }}
    spec:
      {{- include "gputopo.pod" (list . .Values.agent $isRoot) | nindent 6 }}
      {{- with (get .Values .Values.vendor).runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- if and .Values.state.directory (not $isRoot) }}
      # The kubelet makes a host directory for root alone. Its owner needs no capability to share it.
      initContainers:
        - name: share-state
          {{- include "gputopo.image" . | nindent 10 }}
          command: [sh, -c, "chgrp 65532 /state && chmod g+w /state"]
          {{- include "gputopo.containerSecurity" dict | nindent 10 }}
            runAsNonRoot: false
            runAsUser: 0
          resources: {{ toJson .Values.agent.resources }}
          volumeMounts:
            - {name: state, mountPath: /state}
      {{- end }}
      containers:
        - name: topod
          {{- include "gputopo.image" . | nindent 10 }}
          command: [/usr/bin/topod]
          args:
            - --backend={{ .Values.vendor }}
            - --node-name=$(NODE_NAME)
            - --log-format=json
            - --listen=unix:/run/gputopo/topod.sock
            - --listen={{ .Values.bindAddress }}:{{ .Values.agent.port }}
            {{- if .Values.metrics.enabled }}
            - --metrics-listen={{ .Values.bindAddress }}:{{ .Values.metrics.port }}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - --tls-cert=/etc/gputopo/agent/tls.crt
            - --tls-key=/etc/gputopo/agent/tls.key
            - --tls-ca=/etc/gputopo/agent/ca.crt
            {{- else }}
            - --insecure
            {{- end }}
            {{- if .Values.featureFile.enabled }}
            - --feature-file=/var/lib/gputopo/features/{{ include "gputopo.name" . }}
            {{- end }}
            {{- if .Values.expectations }}
            - --expect=/etc/gputopo/expectations/expect.toml
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # As a variable it also reaches `topod clear`.
            - {name: TOPOD_STATE_DIR, value: /var/lib/gputopo/state/}
            {{- if eq .Values.vendor "nvidia" }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            # NVML comes with `utility`, and libcuda with `compute`.
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "utility,compute"}
            {{- else if $amd.runtimeClassName }}
            - {name: AMD_VISIBLE_DEVICES, value: all}
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ .Values.agent.port }}}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- end }}
          {{- include "gputopo.probes" "/run/gputopo/topod.sock" | nindent 10 }}
          {{- include "gputopo.containerSecurity" (dict "privileged" $amd.privileged "readsKernelLog" $readsKernelLog) | nindent 10 }}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: run, mountPath: /run/gputopo}
            - {name: state, mountPath: /var/lib/gputopo/state}
            {{- if .Values.expectations }}
            - {name: expectations, mountPath: /etc/gputopo/expectations, readOnly: true}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - {name: agent-tls, mountPath: /etc/gputopo/agent, readOnly: true}
            {{- end }}
            {{- if .Values.featureFile.enabled }}
            - {name: features, mountPath: /var/lib/gputopo/features}
            {{- end }}
      volumes:
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: state
          {{- if .Values.state.directory }}
          hostPath:
            path: {{ printf "%s/%s.%s" .Values.state.directory (include "gputopo.name" .) .Release.Namespace | quote }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if .Values.expectations }}
        - name: expectations
          configMap: {name: {{ include "gputopo.name" . }}-agent}
        {{- end }}
        {{- if .Values.tls.enabled }}
        - name: agent-tls
          secret: {secretName: {{ include "gputopo.secret" $agent }}, defaultMode: 0440}
        {{- end }}
        {{- if .Values.featureFile.enabled }}
        - name: features
          hostPath: {path: {{ quote .Values.featureFile.directory }}, type: DirectoryOrCreate}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gputopo.metadata" $agent | nindent 2 }}
spec:
  clusterIP: None
  # An agent that is not ready should show as failed, not vanish from the view.
  publishNotReadyAddresses: true
  selector:
    {{- include "gputopo.selector" $agent | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.agent.port }}, targetPort: grpc}
    {{- if .Values.metrics.enabled }}
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
    {{- end }}
{{- with .Values.expectations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gputopo.metadata" $agent | nindent 2 }}
data:
  expect.toml: {{ quote . }}
{{- end }}
