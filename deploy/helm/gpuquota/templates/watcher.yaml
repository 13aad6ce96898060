{{- $c := dict "root" . "component" "watcher" "values" .Values.watcher "account" true "args" (list "watch") -}}
{{ include "gpuquota.deployment" $c }}
      {{- if not .Values.letAllThrough }}
      initContainers: {{- include "gpuquota.migrate" $c | nindent 8 }}
      {{- end }}
      containers: {{- include "gpuquota.container" $c | nindent 8 }}
