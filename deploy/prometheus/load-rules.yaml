# Recording rules for load-aware scheduling; see docs/load.md.
# The portal divides every value by 100, so usage is in percent and temperature in degrees Celsius.
# Each rule keeps the labels by which the portal finds the node.
groups:
  - name: gpuquota-load-now
    interval: 30s
    rules:
      # From node-exporter. The range of 2m needs a scrape at least once a minute.
      # With rate, a new node would look busy while its samples fill only part of the range.
      - record: cpu_usage_active
        expr: 100 * (1 - avg by (instance, node) (clamp_max(irate(node_cpu_seconds_total{mode="idle"}[2m]), 1)))
      - record: mem_usage_active
        expr: 100 * max by (instance, node) (1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes)

      # The mean of a node's cards. The inner max counts a card once, however many pods share it.
      # A card in MIG mode reports only its engines' activity, and a partitioned AMD card only on its first partition.
      - record: gpu_usage_active
        expr: |
          avg by (instance, node, hostname, Hostname) (
              max by (instance, node, hostname, Hostname, gpu) (DCGM_FI_DEV_GPU_UTIL)
            or
              100 * avg by (instance, node, hostname, Hostname, gpu) (DCGM_FI_PROF_GR_ENGINE_ACTIVE)
            or
              max by (instance, node, hostname, gpu_id) (
                {__name__=~"(amd_)?gpu_gfx_activity", gpu_partition_id!~"[1-9].*"}
              )
          )

      # The share of all of a node's GPU memory that is in use.
      - record: gpu_mem_usage_active
        expr: |2
            100 * sum by (instance, node, hostname, Hostname) (
              max by (instance, node, hostname, Hostname, gpu, GPU_I_ID) (DCGM_FI_DEV_FB_USED)
            ) / sum by (instance, node, hostname, Hostname) (
              max by (instance, node, hostname, Hostname, gpu, GPU_I_ID) (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE)
            )
          or
            100 * sum by (instance, node, hostname) (
              max by (instance, node, hostname, gpu_id, gpu_partition_id) ({__name__=~"(amd_)?gpu_used_vram"})
            ) / sum by (instance, node, hostname) (
              max by (instance, node, hostname, gpu_id, gpu_partition_id) ({__name__=~"(amd_)?gpu_total_vram"})
            )

      # The hottest sensor of the hottest card.
      - record: gpu_temp_active
        expr: |
          max by (instance, node, hostname, Hostname) (
            {__name__=~"DCGM_FI_DEV_GPU_TEMP|(amd_)?gpu_(edge|junction)_temperature"}
          )

  - name: gpuquota-load-5m
    interval: 1m
    rules:
      - record: cpu_usage_avg_5m
        expr: avg_over_time(cpu_usage_active[5m])
      - record: mem_usage_avg_5m
        expr: avg_over_time(mem_usage_active[5m])
      - record: gpu_usage_avg_5m
        expr: avg_over_time(gpu_usage_active[5m])
      - record: gpu_mem_usage_avg_5m
        expr: avg_over_time(gpu_mem_usage_active[5m])
      - record: gpu_temp_avg_5m
        expr: avg_over_time(gpu_temp_active[5m])

  # A query sees only samples of the last 5 minutes, so a slower group would leave gaps.
  - name: gpuquota-load-peaks
    interval: 2m
    rules:
      - record: cpu_usage_max_avg_1h
        expr: max_over_time(cpu_usage_avg_5m[1h])
      - record: cpu_usage_max_avg_1d
        expr: max_over_time(cpu_usage_avg_5m[1d])
      - record: mem_usage_max_avg_1h
        expr: max_over_time(mem_usage_avg_5m[1h])
      - record: mem_usage_max_avg_1d
        expr: max_over_time(mem_usage_avg_5m[1d])
      - record: gpu_usage_max_avg_1h
        expr: max_over_time(gpu_usage_avg_5m[1h])
      - record: gpu_usage_max_avg_1d
        expr: max_over_time(gpu_usage_avg_5m[1d])
      - record: gpu_mem_usage_max_avg_1h
        expr: max_over_time(gpu_mem_usage_avg_5m[1h])
      - record: gpu_mem_usage_max_avg_1d
        expr: max_over_time(gpu_mem_usage_avg_5m[1d])
