apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuquota
  namespace: kube-system
data:
  gpu_quota: |
    {
      "vision": {"quota": {"P40": 2, "V100": 1}, "pool": ["training"]},
      "speech": {"Quota": {"P40": 3}, "Pool": ["public"]},
      "ops": {"quota": {"P40": 1}, "pool": []},
      "web": {"quota": {}}
    }
