# promtool test rules deploy/prometheus/load-rules.test.yaml
rule_files: [load-rules.yaml]
evaluation_interval: 1m
group_eval_order: [gpuquota-load-now, gpuquota-load-5m, gpuquota-load-peaks]

tests:
  - name: CPU and memory, busy for 20 minutes and then idle
    interval: 1m
    input_series:
      - {series: 'node_cpu_seconds_total{instance="10.0.0.1:9100", cpu="0", mode="idle"}', values: 0+0x20 60+60x70}
      - {series: 'node_cpu_seconds_total{instance="10.0.0.1:9100", cpu="1", mode="idle"}', values: 0+30x20 660+60x70}
      - {series: 'node_cpu_seconds_total{instance="10.0.0.1:9100", cpu="0", mode="user"}', values: 0+60x20 1200+0x70}
      - {series: 'node_memory_MemTotal_bytes{instance="10.0.0.1:9100"}', values: 1000+0x91}
      - {series: 'node_memory_MemAvailable_bytes{instance="10.0.0.1:9100"}', values: 500+0x20 750+0x70}
    promql_expr_test:
      - expr: round(cpu_usage_avg_5m)
        eval_time: 15m
        exp_samples: [{labels: '{instance="10.0.0.1:9100"}', value: 75}]
      - expr: '{__name__=~"(cpu|mem)_usage_(avg_5m|max_avg_1h)"}'
        eval_time: 40m
        exp_samples:
          - {labels: 'cpu_usage_avg_5m{instance="10.0.0.1:9100"}', value: 0}
          - {labels: 'cpu_usage_max_avg_1h{instance="10.0.0.1:9100"}', value: 75}
          - {labels: 'mem_usage_avg_5m{instance="10.0.0.1:9100"}', value: 25}
          - {labels: 'mem_usage_max_avg_1h{instance="10.0.0.1:9100"}', value: 50}
      - expr: '{__name__=~"(cpu|mem)_usage_max_avg_1."}'
        eval_time: 90m
        exp_samples:
          - {labels: 'cpu_usage_max_avg_1h{instance="10.0.0.1:9100"}', value: 0}
          - {labels: 'cpu_usage_max_avg_1d{instance="10.0.0.1:9100"}', value: 75}
          - {labels: 'mem_usage_max_avg_1h{instance="10.0.0.1:9100"}', value: 25}
          - {labels: 'mem_usage_max_avg_1d{instance="10.0.0.1:9100"}', value: 50}

  - name: NVIDIA, with a card that two pods share and a card in MIG mode
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a", gpu="0", pod="x"}', values: 100+0x10}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a", gpu="0", pod="y"}', values: 100+0x10}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{Hostname="a", gpu="0"}', values: 0.125+0x10}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{Hostname="a", gpu="1", GPU_I_ID="1"}', values: 0.25+0x10}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{Hostname="a", gpu="1", GPU_I_ID="2"}', values: 0.75+0x10}
      - {series: 'DCGM_FI_DEV_FB_USED{Hostname="a", gpu="0", pod="x"}', values: 400+0x10}
      - {series: 'DCGM_FI_DEV_FB_USED{Hostname="a", gpu="0", pod="y"}', values: 400+0x10}
      - {series: 'DCGM_FI_DEV_FB_FREE{Hostname="a", gpu="0", pod="x"}', values: 400+0x10}
      - {series: 'DCGM_FI_DEV_FB_FREE{Hostname="a", gpu="0", pod="y"}', values: 400+0x10}
      - {series: 'DCGM_FI_DEV_FB_USED{Hostname="a", gpu="1", GPU_I_ID="1"}', values: 0+0x10}
      - {series: 'DCGM_FI_DEV_FB_FREE{Hostname="a", gpu="1", GPU_I_ID="1"}', values: 800+0x10}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{Hostname="a", gpu="0"}', values: 81+0x10}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{Hostname="a", gpu="1"}', values: 40+0x10}
    promql_expr_test:
      - expr: '{__name__=~"gpu_.*avg.*"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'gpu_usage_avg_5m{Hostname="a"}', value: 75}
          - {labels: 'gpu_usage_max_avg_1h{Hostname="a"}', value: 75}
          - {labels: 'gpu_usage_max_avg_1d{Hostname="a"}', value: 75}
          - {labels: 'gpu_mem_usage_avg_5m{Hostname="a"}', value: 25}
          - {labels: 'gpu_mem_usage_max_avg_1h{Hostname="a"}', value: 25}
          - {labels: 'gpu_mem_usage_max_avg_1d{Hostname="a"}', value: 25}
          - {labels: 'gpu_temp_avg_5m{Hostname="a"}', value: 81}

  - name: AMD, partitioned, and with and without the prefix
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="b", gpu_id="0", gpu_partition_id="0"}', values: 60+0x10}
      - {series: 'gpu_gfx_activity{hostname="b", gpu_id="1", gpu_partition_id="1"}', values: 0+0x10}
      - {series: 'gpu_used_vram{hostname="b", gpu_id="0"}', values: 100+0x10}
      - {series: 'gpu_total_vram{hostname="b", gpu_id="0"}', values: 400+0x10}
      - {series: 'gpu_edge_temperature{hostname="b", gpu_id="0"}', values: 50+0x10}
      - {series: 'gpu_junction_temperature{hostname="b", gpu_id="0"}', values: 70+0x10}
      - {series: 'amd_gpu_gfx_activity{hostname="c", gpu_id="0"}', values: 10+0x10}
      - {series: 'amd_gpu_gfx_activity{hostname="c", gpu_id="1"}', values: 30+0x10}
      - {series: 'amd_gpu_used_vram{hostname="c", gpu_id="0"}', values: 200+0x10}
      - {series: 'amd_gpu_total_vram{hostname="c", gpu_id="0"}', values: 400+0x10}
      - {series: 'amd_gpu_junction_temperature{hostname="c", gpu_id="0"}', values: 45+0x10}
    promql_expr_test:
      - expr: '{__name__=~"gpu_.*_avg_5m"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'gpu_usage_avg_5m{hostname="b"}', value: 60}
          - {labels: 'gpu_mem_usage_avg_5m{hostname="b"}', value: 25}
          - {labels: 'gpu_temp_avg_5m{hostname="b"}', value: 70}
          - {labels: 'gpu_usage_avg_5m{hostname="c"}', value: 20}
          - {labels: 'gpu_mem_usage_avg_5m{hostname="c"}', value: 50}
          - {labels: 'gpu_temp_avg_5m{hostname="c"}', value: 45}
