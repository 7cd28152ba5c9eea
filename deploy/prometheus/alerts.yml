# Alerts on topod's findings. What counts as a fault is the agent's to say: a rule here only gives a
# finding a name, and says how long it must stand. The scrape job must be called gputopo.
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
          gputopo_finding{code="stale"}
          unless on (job, instance) gputopo_agent_source{state="released"}
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A GPU or driver on {{ $labels.instance }} has stopped answering"

  - name: gputopo-findings
    rules:
      - alert: GpuLost
        expr: gputopo_finding{code="gpu-lost", severity="fail"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is gone"

      - alert: GpuFatalXid
        expr: gputopo_finding{code="xid", severity="fail"}
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} reported Xid {{ $labels.xid }}"

      - alert: GpuUncorrectedMemoryErrors
        expr: gputopo_finding{code="ecc-errors", severity="fail"}
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has uncorrected memory errors"

      - alert: GpuThrottled
        expr: gputopo_finding{code="gpu-throttled", severity="warn"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Heat or its power supply slows GPU {{ $labels.gpu }} on {{ $labels.instance }}"

      - alert: GpuLinkDown
        expr: gputopo_finding{code=~"nvlink-down|xgmi-down", severity="fail"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has a link down"

      # The finding outlasts an error by five minutes, so one retraining does not fire this.
      - alert: GpuLinkRetraining
        expr: gputopo_finding{code="link-errors", severity="warn"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A link of GPU {{ $labels.gpu }} on {{ $labels.instance }} keeps having errors"

      - alert: GpuPcieNarrow
        expr: gputopo_finding{code="pcie-width", severity="warn"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has too few PCIe lanes"

      - alert: GpuFabricDown
        expr: gputopo_finding{code=~"fabric-stuck|fabric-failed", severity="fail"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has not joined its fabric"

      - alert: GpuFabricUnhealthy
        expr: gputopo_finding{code="fabric-unhealthy", severity="fail"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The driver reports a fabric fault for GPU {{ $labels.gpu }} on {{ $labels.instance }}"

      # One alert is enough for all the GPUs that a port serves.
      - alert: RdmaPortDown
        expr: max without (gpu, uuid, serial, module) (gputopo_finding{code="nic-down", severity="fail"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.nic }} port {{ $labels.port }} on {{ $labels.instance }} went down"

      # These two take every finding that has no alert of its own, even one that a later agent adds.
      - alert: GpuFailed
        expr: gputopo_finding{severity="fail", code!~"gpu-lost|xid|ecc-errors|nvlink-down|xgmi-down|fabric-stuck|fabric-failed|fabric-unhealthy|nic-down"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has the finding {{ $labels.code }}{{ with $labels.gpu }} on GPU {{ . }}{{ end }}"

      - alert: GpuNeedsALook
        expr: gputopo_finding{severity!="fail", code!~"stale|gpu-throttled|link-errors|pcie-width"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has the finding {{ $labels.code }}{{ with $labels.gpu }} on GPU {{ . }}{{ end }}"
