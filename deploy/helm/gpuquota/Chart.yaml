apiVersion: v2
name: gpuquota
description: GPU quotas for teams that share a Kubernetes cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # scheduling gates and matchConditions
