{{- if .Values.scheduler.enabled -}}
{{- $c := dict "root" . "component" "scheduler" "values" .Values.scheduler "account" true -}}
{{- $_ := set $c "volumes" (list (dict "name" "config" "emptyDir" (dict "medium" "Memory"))) -}}
{{- $_ := set $c "mounts" (list (dict "name" "config" "mountPath" "/config")) -}}
{{- $url := printf "--url=http://%s-scheduler-api:3456/scheduler" (include "gpuquota.name" .) -}}
{{- $_ := set $c "args" (list "scheduler-config" "--dedicated" $url "--output=/config/scheduler.yaml") -}}
{{- $_ := set $c "env" (list (include "gpuquota.basicEnv" .) (include "gpuquota.secretEnv" (list . "GPUQUOTA_EXTENDER_TOKEN" "extender-token")) | join "\n") -}}
{{- /* Without a provider's suffix, as in v1.33.4-eks-1a2b3c. */ -}}
{{- $version := semver .Capabilities.KubeVersion.Version -}}
{{- $tag := .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch) -}}
{{ include "gpuquota.deployment" $c }}
      # The configuration holds the token, so it is written here and not rendered.
      initContainers: {{- include "gpuquota.container" $c | nindent 8 }}
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%s" .Values.scheduler.image.repository $tag | quote }}
          command: [kube-scheduler]
          args:
            - --config=/config/scheduler.yaml
            - --secure-port=10259
            # With these two it needs no right in kube-system.
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --authentication-skip-lookup=true
          {{- include "gpuquota.confinement" $c | nindent 10 }}
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
{{- end }}
