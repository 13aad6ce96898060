{{- /* The pages and the webhook stay open: an ingress controller or an API server has no address that we could know. */ -}}
{{- if .Values.networkPolicy.enabled }}
{{- $ports := dict "scheduler-api" 3456 }}
{{- if not .Values.database.urlSecret.name }}{{ $_ := set $ports "postgresql" 5432 }}{{ end }}
{{- if not .Values.broker.urlSecret.name }}{{ $_ := set $ports "redis" 6379 }}{{ end }}
{{- range $component, $port := $ports }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "gpuquota.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuquota.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ $port }}}
      from:
        - podSelector:
            matchLabels: {{- include "gpuquota.releaseSelector" $ | nindent 14 }}
        {{- if eq $component "scheduler-api" }}
        {{- range $.Values.networkPolicy.extenderFrom }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
{{- end }}
{{- end }}
