# promtool test rules alerts_test.yml
# Samples are a minute apart. Each alert is shown silent on what is harmless, and then firing.
rule_files: [alerts.yml]
tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - series: 'up{job="gputopo",instance="n"}'
        values: 1 0 0 1 0x10
    alert_rule_test:
      - {alertname: GputopoAgentDown, eval_time: 2m, exp_alerts: []}
      - alertname: GputopoAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", severity: warning}
            exp_annotations:
              summary: The agent on n does not answer

  - name: stale, but not while released
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="stale",severity="unknown"}'
        values: 1x20
      - series: 'gputopo_agent_source{job="gputopo",instance="n",source="nvml",state="released"}'
        values: 1x9 stale
    alert_rule_test:
      - {alertname: GputopoAgentStale, eval_time: 8m, exp_alerts: []}
      - alertname: GputopoAgentStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: stale, severity: critical}
            exp_annotations:
              summary: A GPU or driver on n has stopped answering

  - name: lost, but not passed to a guest
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="gpu-lost",severity="fail",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="gpu-unreadable",severity="unknown",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: GpuLost, eval_time: 0m, exp_alerts: []}
      - alertname: GpuLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "gpu-lost", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n is gone

  - name: a fatal Xid, but not a contained one
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="xid",severity="fail",gpu="0",xid="79"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="xid",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - alertname: GpuFatalXid
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "xid", gpu: "0", xid: "79", severity: critical}
            exp_annotations:
              summary: GPU 0 on n reported Xid 79

  - name: uncorrected errors, but not corrected ones
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="ecc-errors",severity="fail",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="ecc-errors",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - alertname: GpuUncorrectedMemoryErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "ecc-errors", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n has uncorrected memory errors

  - name: heat that lasts
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="gpu-throttled",severity="warn",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="gpu-throttled",severity="warn",gpu="1"}'
        values: 1x4 stale
    alert_rule_test:
      - {alertname: GpuThrottled, eval_time: 9m, exp_alerts: []}
      - alertname: GpuThrottled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "gpu-throttled", gpu: "0", severity: warning}
            exp_annotations:
              summary: Heat or its power supply slows GPU 0 on n

  - name: a dead link, but not one that may never have been wired
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="xgmi-down",severity="fail",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="nvlink-down",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: GpuLinkDown, eval_time: 4m, exp_alerts: []}
      - alertname: GpuLinkDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "xgmi-down", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n has a link down

  - name: repeated retraining, but not one
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="link-errors",severity="warn",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="link-errors",severity="warn",gpu="1"}'
        values: 1x4 stale
    alert_rule_test:
      - {alertname: GpuLinkRetraining, eval_time: 9m, exp_alerts: []}
      - alertname: GpuLinkRetraining
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "link-errors", gpu: "0", severity: warning}
            exp_annotations:
              summary: A link of GPU 0 on n keeps having errors

  - name: a link that stays narrow
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="pcie-width",severity="warn",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="pcie-width",severity="warn",gpu="1"}'
        values: 1x4 stale
    alert_rule_test:
      - {alertname: GpuPcieNarrow, eval_time: 4m, exp_alerts: []}
      - alertname: GpuPcieNarrow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "pcie-width", gpu: "0", severity: warning}
            exp_annotations:
              summary: GPU 0 on n has too few PCIe lanes

  - name: stuck, but not still registering
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="fabric-stuck",severity="fail",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="fabric-starting",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: GpuFabricDown, eval_time: 4m, exp_alerts: []}
      - alertname: GpuFabricDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "fabric-stuck", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n has not joined its fabric

  - name: a fatal fabric fault, but not a minor one
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="fabric-unhealthy",severity="fail",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="fabric-unhealthy",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: GpuFabricUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: GpuFabricUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "fabric-unhealthy", gpu: "0", severity: critical}
            exp_annotations:
              summary: The driver reports a fabric fault for GPU 0 on n

  - name: a port that fails, but not a spare
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="nic-down",severity="fail",gpu="0",nic="mlx5_0",port="1"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="nic-down",severity="fail",gpu="2",nic="mlx5_0",port="1"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="nic-down",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: RdmaPortDown, eval_time: 4m, exp_alerts: []}
      - alertname: RdmaPortDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "nic-down", nic: "mlx5_0", port: "1", severity: critical}
            exp_annotations:
              summary: mlx5_0 port 1 on n went down

  - name: a failure with no alert of its own
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="needs-recovery",severity="fail",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="gpu-lost",severity="fail",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: GpuFailed, eval_time: 0m, exp_alerts: []}
      - alertname: GpuFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "needs-recovery", gpu: "0", severity: critical}
            exp_annotations:
              summary: n has the finding needs-recovery on GPU 0

  - name: a warning with no alert of its own
    interval: 1m
    input_series:
      - series: 'gputopo_finding{job="gputopo",instance="n",code="acs-redirect",severity="warn",gpu="0"}'
        values: 1x20
      - series: 'gputopo_finding{job="gputopo",instance="n",code="pcie-width",severity="warn",gpu="1"}'
        values: 1x20
    alert_rule_test:
      - {alertname: GpuNeedsALook, eval_time: 14m, exp_alerts: []}
      - alertname: GpuNeedsALook
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", code: "acs-redirect", gpu: "0", severity: info}
            exp_annotations:
              summary: n has the finding acs-redirect on GPU 0
