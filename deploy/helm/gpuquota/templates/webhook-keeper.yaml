{{- /* With cert-manager the webhook's pods have no rights, so this pod adds the webhooks that take holds. */ -}}
{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled -}}
{{- $id := list . "webhook-keeper" -}}
{{- $configuration := include "gpuquota.webhookName" . -}}
{{- $role := printf "%s-webhook-keeper" (include "gpuquota.clusterName" .) -}}
{{- $c := dict "root" . "component" "webhook-keeper" "values" (set (omit .Values.webhook "replicas") "replicas" 1) "account" true -}}
{{- $_ := set $c "args" (list "keep-webhooks" $configuration) -}}
{{- $_ := set $c "env" (list (include "gpuquota.basicEnv" .) (include "gpuquota.secretEnv" (list . "GPUQUOTA_SECRET_KEY" "secret-key")) | join "\n") -}}
{{ include "gpuquota.deployment" $c }}
      containers: {{- include "gpuquota.container" $c | nindent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuquota.metadata" $id | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "gpuquota.labels" $id | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ quote $configuration }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "gpuquota.labels" $id | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "gpuquota.name" . }}-webhook-keeper, namespace: {{ quote .Release.Namespace }}}
{{- end }}
