# A small policy to start from. Preview it with: gpuquota apply --dry-run -f example-policy.yaml
apiVersion: gpuquota.io/v1
kind: Policy

settings:
  mode: enforce # observe records what would be refused, and refuses nothing
  unassignedNamespaces: deny # GPU pods outside every team's namespaces wait

# Short names for the product labels on your nodes.
models:
  - name: h100
    products: ["NVIDIA-H100*"]
    pricePerHour: 3.9
  - name: l4
    products: [NVIDIA-L4]
    pricePerHour: 0.7

teams:
  # Speech and search together stay within 24 GPUs.
  - name: science
    costCenter: "0815"
    quotas:
      - {model: any, limit: 24}
  # Up to 16 GPUs, at most 8 of them H100.
  - name: speech
    parent: science
    namespaces: [speech, "speech-*"]
    quotas:
      - {model: any, limit: 16}
      - {model: h100, guaranteed: 4, limit: 8}
  # L4 only: a model with no row, and no row for any, is not allowed.
  - name: search
    parent: science
    namespaceSelector: {example.com/team: search}
    quotas:
      - {model: l4, limit: 12}
  - name: production
    namespaces: [production]
    quotas:
      - {model: l4, guaranteed: 6, limit: 8}

# Only production's GPU pods may use the nodes with this label.
pools:
  - name: live
    nodeSelector: {example.com/pool: live}
    teams: [production]
