{{- /* Every task is a reconcile, so a second beat does no harm. */ -}}
{{- $c := dict "root" . "component" "worker" "values" .Values.worker "account" true "args" (list "worker" "--beat") -}}
{{ include "gpuquota.deployment" $c }}
      initContainers: {{- include "gpuquota.migrate" $c | nindent 8 }}
      containers: {{- include "gpuquota.container" $c | nindent 8 }}
