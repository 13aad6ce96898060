apiVersion: v1
kind: ServiceAccount
metadata:
  name: annotator
  namespace: crane-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dynamic-scheduler-policy
  namespace: crane-system
data:
  policy.yaml: |
    apiVersion: scheduler.policy.crane.io/v1alpha1
    kind: DynamicSchedulerPolicy
    spec:
      syncPolicy:
        # often, since it moves fast
        - name: cpu_usage_avg_5m
          period: 90s
      predicate:
        - name: cpu_usage_avg_5m
          maxLimitPecent: 0.8
      priority:
        - name: cpu_usage_avg_5m
          weight: 0.6
        - name: mem_usage_avg_5m
          weight: 0.4
      hotValue:
        - timeRange: 2m
          count: 4
