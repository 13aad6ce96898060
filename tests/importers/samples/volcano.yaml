apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: root
spec:
  weight: 1
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
spec:
  parent: root
  capability:
    nvidia.com/gpu: 6
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: vision
spec:
  parent: research
  reclaimable: true
  weight: 3
  capability:
    cpu: "64"
    nvidia.com/gpu: "4"
  deserved:
    nvidia.com/gpu: "3"
  guarantee:
    resource:
      nvidia.com/gpu: "1"
status:
  state: Open
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: speech
spec:
  parent: research
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  annotations:
    scheduling.volcano.sh/queue-name: vision
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: train
  namespace: speech
spec:
  minMember: 2
  queue: speech
