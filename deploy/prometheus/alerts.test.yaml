# promtool test rules deploy/prometheus/alerts.test.yaml
# In each case the cluster `bad` must alert, and `good` must not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpuquota_database_up{cluster="bad", instance="a"}', values: 1x5 stale}
      - {series: 'gpuquota_database_up{cluster="good", instance="a"}', values: 1x5 stale}
      - {series: 'gpuquota_database_up{cluster="good", instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: GpuQuotaDown, eval_time: 7m}
      - alertname: GpuQuotaDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: critical}
            exp_annotations:
              summary: No scheduler API answers, so GPU pods wait. Run gpuquota doctor.
  - interval: 1m
    input_series: []
    alert_rule_test:
      - {alertname: GpuQuotaDown, eval_time: 1m}
      - alertname: GpuQuotaDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No scheduler API answers, so GPU pods wait. Run gpuquota doctor.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_database_up{cluster="bad", instance="a"}', values: 0x9}
      - {series: 'gpuquota_database_up{cluster="bad", instance="b"}', values: 1x9}
      - {series: 'gpuquota_database_up{cluster="good", instance="a"}', values: 1x9}
    alert_rule_test:
      - {alertname: GpuQuotaDatabaseDown, eval_time: 1m}
      - alertname: GpuQuotaDatabaseDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: critical}
            exp_annotations:
              summary: A scheduler API cannot read the database, so GPU pods wait.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_watch_age_seconds{cluster="bad", instance="a"}', values: 0+60x9}
      - {series: 'gpuquota_watch_age_seconds{cluster="good", instance="a"}', values: 25x9}
      - {series: 'gpuquota_listed{cluster="good", instance="a"}', values: 1x9}
    alert_rule_test:
      - {alertname: GpuQuotaWatchStale, eval_time: 3m}
      - alertname: GpuQuotaWatchStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: critical}
            exp_annotations:
              summary: The watcher is not following the cluster, so no quota is freed and no gate is lifted. Read its log.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_listed{cluster="bad", instance="a"}', values: 0x9}
    alert_rule_test:
      - {alertname: GpuQuotaWatchStale, eval_time: 1m}
      - alertname: GpuQuotaWatchStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: critical}
            exp_annotations:
              summary: The watcher is not following the cluster, so no quota is freed and no gate is lifted. Read its log.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_sync_age_seconds{cluster="bad", instance="a"}', values: 0+60x20}
      - {series: 'gpuquota_sync_age_seconds{cluster="good", instance="a"}', values: 9x20}
      - {series: 'gpuquota_sync_failing_targets{cluster="good", instance="a"}', values: 0x20}
    alert_rule_test:
      - {alertname: GpuQuotaSyncFailing, eval_time: 11m}
      - alertname: GpuQuotaSyncFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: warning}
            exp_annotations:
              summary: ConfigMaps or taints are not being written. Run gpuquota doctor.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_sync_failing_targets{cluster="bad", instance="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: GpuQuotaSyncFailing, eval_time: 9m}
      - alertname: GpuQuotaSyncFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: warning}
            exp_annotations:
              summary: ConfigMaps or taints are not being written. Run gpuquota doctor.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_calls_total{cluster="bad", instance="a", outcome="unauthorised"}', values: 0+10x20}
      - {series: 'gpuquota_calls_total{cluster="good", instance="a", outcome="error"}', values: 0+1x20}
      - {series: 'gpuquota_calls_total{cluster="good", instance="b", outcome="answered"}', values: 0+99x20}
    alert_rule_test:
      - {alertname: GpuQuotaCallsFailing, eval_time: 9m}
      - alertname: GpuQuotaCallsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: warning}
            exp_annotations:
              summary: Over 5% of schedulers' calls fail. Check the token, and read the scheduler API's log.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_decision_seconds_bucket{cluster="bad", instance="a", le="1.0"}', values: 0+90x20}
      - {series: 'gpuquota_decision_seconds_bucket{cluster="bad", instance="a", le="2.5"}', values: 0+1000x20}
      - {series: 'gpuquota_decision_seconds_bucket{cluster="bad", instance="a", le="+Inf"}', values: 0+1000x20}
      - {series: 'gpuquota_decision_seconds_bucket{cluster="good", instance="a", le="1.0"}', values: 0+999x20}
      - {series: 'gpuquota_decision_seconds_bucket{cluster="good", instance="a", le="2.5"}', values: 0+1000x20}
      - {series: 'gpuquota_decision_seconds_bucket{cluster="good", instance="a", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: GpuQuotaDecisionsSlow, eval_time: 9m}
      - alertname: GpuQuotaDecisionsSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: warning}
            exp_annotations:
              summary: One decision in a hundred takes over a second. Look at the database's load and locks.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_team_recent_bypasses{cluster="bad", instance="a", team="vision"}', values: 0 0 1x5}
      - {series: 'gpuquota_team_recent_bypasses{cluster="bad", instance="b", team="vision"}', values: 0 0 1x5}
      - {series: 'gpuquota_team_recent_bypasses{cluster="good", instance="a", team="vision"}', values: 0x9}
    alert_rule_test:
      - {alertname: GpuQuotaBypassed, eval_time: 1m}
      - alertname: GpuQuotaBypassed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {cluster: bad, team: vision, severity: warning}
            exp_annotations:
              summary: Pods of team vision got a node without being admitted by the portal. Run gpuquota doctor.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_team_used_gpus{cluster="bad", instance="a", team="vision", model="a100"}', values: 9x70}
      - {series: 'gpuquota_team_limit_gpus{cluster="bad", instance="a", team="vision", model="a100"}', values: 8x70}
      - {series: 'gpuquota_team_used_gpus{cluster="good", instance="a", team="vision", model="a100"}', values: 8x70}
      - {series: 'gpuquota_team_limit_gpus{cluster="good", instance="a", team="vision", model="a100"}', values: 8x70}
      - {series: 'gpuquota_team_used_gpus{cluster="good", instance="b", team="vision", model="a100"}', values: 8x70}
      - {series: 'gpuquota_team_limit_gpus{cluster="good", instance="b", team="vision", model="a100"}', values: 8x70}
    alert_rule_test:
      - {alertname: GpuQuotaOverLimit, eval_time: 59m}
      - alertname: GpuQuotaOverLimit
        eval_time: 61m
        exp_alerts:
          - exp_labels: {cluster: bad, team: vision, model: a100, severity: info}
            exp_annotations:
              summary: Team vision has been over its a100 limit for an hour.
  - interval: 1m
    input_series:
      - {series: 'gpuquota_letting_all_through{cluster="bad", instance="a"}', values: 1x40}
      - {series: 'gpuquota_letting_all_through{cluster="good", instance="a"}', values: 0x40}
    alert_rule_test:
      - {alertname: GpuQuotaSwitchedOff, eval_time: 29m}
      - alertname: GpuQuotaSwitchedOff
        eval_time: 31m
        exp_alerts:
          - exp_labels: {cluster: bad, severity: warning}
            exp_annotations:
              summary: Every GPU pod is let through. Unset GPUQUOTA_LET_ALL_THROUGH.
