---
# Source: queues/templates/flavors.yaml
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: big
spec:
  nodeLabels:
    nvidia.com/gpu.product: a100
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: small
spec:
  nodeLabels:
    nvidia.com/gpu.product: t4
---
# Source: queues/templates/disabled.yaml
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  cohortName: research
  namespaceSelector: {}
  stopPolicy: None
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu, nvidia.com/gpu]
      flavors:
        - name: big
          resources:
            - {name: cpu, nominalQuota: 100}
            - name: nvidia.com/gpu
              nominalQuota: "4"
              borrowingLimit: 1
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: speech
spec:
  cohort: research
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: big
          resources:
            - name: nvidia.com/gpu
              nominalQuota: 2
        - name: small
          resources:
            - name: nvidia.com/gpu
              nominalQuota: 3
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: vision}
spec:
  clusterQueue: vision
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata: {name: main, namespace: speech}
spec:
  clusterQueue: speech
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: urgent}
value: 1000
