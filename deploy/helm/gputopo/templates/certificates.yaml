{{- if .Values.tls.certManager.enabled }}
{{- $name := include "gputopo.name" . }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (printf "%s-ca" $name) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gputopo.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gputopo.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  # A new key would orphan every certificate that the old one signed.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gputopo.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
{{- range $role := .Values.aggregator.enabled | ternary (list "agent" "client" "aggregator") (list "agent" "client") }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gputopo.metadata" (list $ $role) | nindent 2 }}
spec:
  commonName: {{ $name }}-{{ $role }}
  secretName: {{ include "gputopo.secret" (list $ $role) }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
  {{- if eq $role "client" }}
  usages: [digital signature, client auth]
  {{- else }}
  # Without `client auth`, this key cannot read other nodes.
  usages: [digital signature, server auth]
  dnsNames:
    - gputopo
    {{- if eq $role "aggregator" }}
    - {{ $name }}-aggregator
    - {{ $name }}-aggregator.{{ $.Release.Namespace }}.svc
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
