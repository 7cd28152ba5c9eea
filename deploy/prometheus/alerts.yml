# Alerts on topod's own metric names. The scrape job must be called gputopo.
groups:
  - name: gputopo-agent
    rules:
      - alert: GputopoAgentDown
        expr: up{job="gputopo"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"

      # An operator who releases the GPUs makes them stale on purpose.
      - alert: GputopoAgentStale
        expr: |
          gputopo_agent_stale == 1
          unless on (job, instance) gputopo_agent_source{state="released"}
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A GPU or driver on {{ $labels.instance }} has stopped answering"

  - name: gputopo-gpu
    rules:
      - alert: GpuLost
        expr: gputopo_gpu_status{status="lost"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is gone"

      # An agent started after the loss never knew the GPU, so only history shows it.
      - alert: GpuCountFell
        expr: gputopo_gpus < max_over_time(gputopo_gpus[1d])
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} GPUs, fewer than in the last day"

      # The Xids that `topoctl check` fails a GPU for. Applications cause many of the others.
      - alert: GpuFatalXid
        expr: gputopo_gpu_recent_xids{xid=~"48|62|64|79|95|119|120|140|143"} > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} reported Xid {{ $labels.xid }}"

      - alert: GpuUncorrectedMemoryErrors
        expr: increase(gputopo_gpu_ecc_errors_total{kind="uncorrected"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has new uncorrected memory errors"

      # Idling and reaching the power cap are normal.
      - alert: GpuThrottled
        expr: |
          max without (reason) (
            gputopo_gpu_throttled{reason=~"thermal|hardware-thermal|power-brake"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Heat or its power supply slows GPU {{ $labels.gpu }} on {{ $labels.instance }}"

  - name: gputopo-interconnect
    rules:
      - alert: GpuLinkDown
        expr: count without (link) (gputopo_link_up == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has {{ $value }} link(s) down"

      # Healthy links replay a packet now and then; they do not keep retraining.
      - alert: GpuLinkRetraining
        expr: increase(gputopo_link_recoveries_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} of GPU {{ $labels.gpu }} on {{ $labels.instance }} keeps retraining"

      # Idle GPUs lower their generation, and some give up lanes too.
      - alert: GpuPcieNarrow
        expr: |
          gputopo_pcie_lanes < gputopo_pcie_max_lanes
          unless gputopo_gpu_utilization_ratio == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} runs on {{ $value }} PCIe lanes"

      # Registration takes a few minutes after boot.
      - alert: GpuFabricDown
        expr: gputopo_fabric_up == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has not joined its fabric"

      - alert: GpuFabricUnhealthy
        expr: gputopo_fabric_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The driver reports a fabric fault for GPU {{ $labels.gpu }} on {{ $labels.instance }}"

      # A port that was never up is a spare.
      - alert: RdmaPortDown
        expr: gputopo_nic_port_up == 0 and max_over_time(gputopo_nic_port_up[1d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} port {{ $labels.port }} on {{ $labels.instance }} went down"
