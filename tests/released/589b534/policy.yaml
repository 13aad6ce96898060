# Uses every key that the release knows.
apiVersion: gpuquota.io/v1
kind: Policy
settings:
  mode: enforce
  unassignedNamespaces: {team: guests}
  placement: spread
  currency: EUR
  reclaim: true
  minRunSeconds: 30
  noticeSeconds: 5
  evictionsPerMinute: 20
  protectedPriorityClasses: [serving]
  protectedOwnerKinds: [Notebook]
  gangSeconds: 240
  idleBelowPercent: 8
  idleMinutes: 2
  warnAboutIdle: true
resources:
  - {name: example.com/npu, gpus: 0.5, modelLabel: example.com/npu.product}
models:
  - {name: a100, products: ["a100*"], pricePerHour: 2.4}
  - {name: t4, nodeSelector: {example.com/card: t4}, pricePerHour: 0.35}
  - {name: h100, products: ["NVIDIA-H100*"], pricePerHour: 4.2}
teams:
  - name: research
    costCenter: "0815"
    members: [{user: lena, role: lead}]
    quotas: [{model: any, guaranteed: 9, limit: 16}]
    budgets: [{cost: 90000, period: quarter, action: warn}]
  - name: vision
    parent: research
    namespaces: [vision, "vision-*"]
    members: [{user: mark}, {group: vision-staff, role: viewer}]
    quotas: [{model: a100, guaranteed: 4, limit: 6}, {model: h100, limit: 2}]
    budgetExempt: true
  - name: speech
    parent: research
    costCenter: Zürich 7
    namespaceSelector: {example.com/team: speech}
    quotas: [{model: a100, guaranteed: 4, limit: 8}, {model: t4, guaranteed: 1, limit: 2.5}]
  - name: sales
    namespaces: [sales]
    quotas: [{model: t4, limit: 4}]
    budgets: [{gpuHours: 10, period: month, action: block}]
  - name: "no"
    mode: observe
    namespaces: [trial]
    quotas: [{model: t4, limit: 0}]
  - name: guests
    quotas: [{model: any}]
pools:
  - name: inference
    nodeSelector: {example.com/card: t4}
    teams: [speech, sales, "no"]
    taints: [{key: gpuquota.io/pool, value: inference, effect: NoSchedule}]
    prices: [{model: t4, pricePerHour: 0.3}]
guard:
  resources: ["nvidia.com/*"]
  method: both
  exempt:
    namespaces: [monitoring]
    serviceAccounts: [backup/agent]
    images: ["*/node-exporter*"]
    daemonSets: false
    vendors: false
  deny:
    namespaces: [playground]
    serviceAccounts: [monitoring/intern]
    images: ["*/miner*"]
load:
  syncPolicy: [{name: cpu_usage_avg_5m, period: 3m}]
  predicate: [{name: cpu_usage_avg_5m, maxLimitPecent: 0.65}]
  priority: [{name: cpu_usage_avg_5m, weight: 2}]
  hotValue: [{timeRange: 5m, count: 5}]
