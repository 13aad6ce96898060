# Every replica reports the same gauges, so take max or min. Each counts its own calls, so sum those.
# Portals that share a Prometheus are told apart by GPUQUOTA_CLUSTER_NAME.
groups:
  - name: gpuquota
    rules:
      - alert: GpuQuotaDown
        expr: >-
          (max by (cluster) (present_over_time(gpuquota_database_up[1d])) unless max by (cluster) (gpuquota_database_up))
          or on () absent(gpuquota_database_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler API answers, so GPU pods wait. Run gpuquota doctor.
      - alert: GpuQuotaDatabaseDown
        expr: min by (cluster) (gpuquota_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A scheduler API cannot read the database, so GPU pods wait.
      - alert: GpuQuotaWatchStale
        expr: min by (cluster) (gpuquota_watch_age_seconds) > 60 or max by (cluster) (gpuquota_listed) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The watcher is not following the cluster, so no quota is freed and no gate is lifted. Read its log.
      - alert: GpuQuotaSyncFailing
        expr: min by (cluster) (gpuquota_sync_age_seconds) > 60 or max by (cluster) (gpuquota_sync_failing_targets) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: ConfigMaps or taints are not being written. Run gpuquota doctor.
      - alert: GpuQuotaCallsFailing
        expr: >-
          sum by (cluster) (rate(gpuquota_calls_total{outcome!="answered"}[5m]))
          / sum by (cluster) (rate(gpuquota_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of schedulers' calls fail. Check the token, and read the scheduler API's log.
      - alert: GpuQuotaDecisionsSlow
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(gpuquota_decision_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One decision in a hundred takes over a second. Look at the database's load and locks.
      - alert: GpuQuotaBypassed
        expr: max by (cluster, team) (gpuquota_team_recent_bypasses) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods of team {{ $labels.team }} got a node without being admitted by the portal. Run gpuquota doctor.
      - alert: GpuQuotaOverLimit
        expr: max by (cluster, team, model) (gpuquota_team_used_gpus - gpuquota_team_limit_gpus) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Team {{ $labels.team }} has been over its {{ $labels.model }} limit for an hour.
      - alert: GpuQuotaSwitchedOff
        expr: max by (cluster) (gpuquota_letting_all_through) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Every GPU pod is let through. Unset GPUQUOTA_LET_ALL_THROUGH.
