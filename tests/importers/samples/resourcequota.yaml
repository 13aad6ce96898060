apiVersion: v1
items:
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"v1","kind":"ResourceQuota","spec":{"hard":{"requests.nvidia.com/gpu":"64"}}}
    creationTimestamp: "2025-03-04T09:12:44Z"
    managedFields:
    - fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:hard:
            .: {}
            f:requests.nvidia.com/gpu: {}
      manager: kubectl-client-side-apply
    name: compute
    namespace: vision
  spec:
    hard:
      requests.cpu: "200"
      requests.memory: 1Ti
      requests.nvidia.com/gpu: "6"
  status:
    hard:
      requests.nvidia.com/gpu: "64"
    used:
      requests.nvidia.com/gpu: "3"
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: freeze
    namespace: vision
  spec:
    hard:
      requests.nvidia.com/gpu: "4"
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: urgent
    namespace: vision
  spec:
    hard:
      requests.nvidia.com/gpu: "1"
    scopeSelector:
      matchExpressions:
      - operator: In
        scopeName: PriorityClass
        values:
        - urgent
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: compute
    namespace: speech
  spec:
    hard:
      requests.nvidia.com/gpu: 2
      requests.nvidia.com/mig-1g.10gb: 7
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: no-gpus
    namespace: web
  spec:
    hard:
      requests.nvidia.com/gpu: "0"
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: compute
    namespace: batch
  spec:
    hard:
      limits.nvidia.com/gpu: "1"
      pods: "50"
kind: List
metadata:
  resourceVersion: ""
