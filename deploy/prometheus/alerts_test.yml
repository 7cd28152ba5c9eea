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
      - series: 'gputopo_agent_stale{job="gputopo",instance="n"}'
        values: 1x20
      - series: 'gputopo_agent_source{job="gputopo",instance="n",source="nvml",state="released"}'
        values: 1x9 stale
    alert_rule_test:
      - {alertname: GputopoAgentStale, eval_time: 8m, exp_alerts: []}
      - alertname: GputopoAgentStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", severity: critical}
            exp_annotations:
              summary: A GPU or driver on n has stopped answering

  - name: lost, but not passed to a guest
    interval: 1m
    input_series:
      - series: 'gputopo_gpu_status{job="gputopo",instance="n",gpu="0",status="lost"}'
        values: 0 1x5
      - series: 'gputopo_gpu_status{job="gputopo",instance="n",gpu="1",status="unreadable"}'
        values: 1x6
    alert_rule_test:
      - {alertname: GpuLost, eval_time: 1m, exp_alerts: []}
      - alertname: GpuLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", status: lost, severity: critical}
            exp_annotations:
              summary: GPU 0 on n is gone

  - name: fewer GPUs after a reboot
    interval: 1m
    input_series:
      - series: 'gputopo_gpus{job="gputopo",instance="n"}'
        values: 8 8 0 8 7x15
    alert_rule_test:
      - {alertname: GpuCountFell, eval_time: 2m, exp_alerts: []}
      - alertname: GpuCountFell
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", severity: critical}
            exp_annotations:
              summary: n has 7 GPUs, fewer than in the last day

  - name: a fatal Xid, but not an application's
    interval: 1m
    input_series:
      - series: 'gputopo_gpu_recent_xids{job="gputopo",instance="n",gpu="0",xid="79"}'
        values: 1x4 stale
      - series: 'gputopo_gpu_recent_xids{job="gputopo",instance="n",gpu="0",xid="31"}'
        values: 9x9
    alert_rule_test:
      - {alertname: GpuFatalXid, eval_time: 7m, exp_alerts: []}
      - alertname: GpuFatalXid
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", xid: "79", severity: critical}
            exp_annotations:
              summary: GPU 0 on n reported Xid 79

  - name: new uncorrected errors, but not old or corrected ones
    interval: 1m
    input_series:
      - series: 'gputopo_gpu_ecc_errors_total{job="gputopo",instance="n",gpu="0",kind="uncorrected"}'
        values: 2x9 3x30
      - series: 'gputopo_gpu_ecc_errors_total{job="gputopo",instance="n",gpu="0",kind="corrected"}'
        values: 0+5x40
    alert_rule_test:
      - {alertname: GpuUncorrectedMemoryErrors, eval_time: 8m, exp_alerts: []}
      - {alertname: GpuUncorrectedMemoryErrors, eval_time: 30m, exp_alerts: []}
      - alertname: GpuUncorrectedMemoryErrors
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", kind: uncorrected, severity: critical}
            exp_annotations:
              summary: GPU 0 on n has new uncorrected memory errors

  - name: heat, but not the power cap
    interval: 1m
    input_series:
      - series: 'gputopo_gpu_throttled{job="gputopo",instance="n",gpu="0",reason="thermal"}'
        values: 1x15
      - series: 'gputopo_gpu_throttled{job="gputopo",instance="n",gpu="1",reason="power-cap"}'
        values: 1x15
    alert_rule_test:
      - {alertname: GpuThrottled, eval_time: 5m, exp_alerts: []}
      - alertname: GpuThrottled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", severity: warning}
            exp_annotations:
              summary: Heat or its power supply slows GPU 0 on n

  - name: one alert for all of a GPU's links
    interval: 1m
    input_series:
      - series: 'gputopo_link_up{job="gputopo",instance="n",gpu="0",link="0"}'
        values: 1 0x9
      - series: 'gputopo_link_up{job="gputopo",instance="n",gpu="0",link="1"}'
        values: 1 0x9
      - series: 'gputopo_link_up{job="gputopo",instance="n",gpu="0",link="2"}'
        values: 1x10
    alert_rule_test:
      - {alertname: GpuLinkDown, eval_time: 3m, exp_alerts: []}
      - alertname: GpuLinkDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n has 2 link(s) down

  - name: repeated retraining, but not one
    interval: 1m
    input_series:
      - series: 'gputopo_link_recoveries_total{job="gputopo",instance="n",gpu="0",link="0"}'
        values: 0+1x15
      - series: 'gputopo_link_recoveries_total{job="gputopo",instance="n",gpu="0",link="1"}'
        values: 40x5 41x9
    alert_rule_test:
      - {alertname: GpuLinkRetraining, eval_time: 1m, exp_alerts: []}
      - alertname: GpuLinkRetraining
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", link: "0", severity: warning}
            exp_annotations:
              summary: Link 0 of GPU 0 on n keeps retraining

  - name: narrow under load, but not while idle
    interval: 1m
    input_series:
      - series: 'gputopo_pcie_lanes{job="gputopo",instance="n",gpu="0"}'
        values: 8x20
      - series: 'gputopo_pcie_max_lanes{job="gputopo",instance="n",gpu="0"}'
        values: 16x20
      - series: 'gputopo_gpu_utilization_ratio{job="gputopo",instance="n",gpu="0"}'
        values: 0x9 0.9x10
    alert_rule_test:
      - {alertname: GpuPcieNarrow, eval_time: 9m, exp_alerts: []}
      - alertname: GpuPcieNarrow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", severity: warning}
            exp_annotations:
              summary: GPU 0 on n runs on 8 PCIe lanes

  - name: stuck, but not still registering
    interval: 1m
    input_series:
      - series: 'gputopo_fabric_up{job="gputopo",instance="n",gpu="0"}'
        values: 0x15
      - series: 'gputopo_fabric_up{job="gputopo",instance="n",gpu="1"}'
        values: 0x4 1x10
    alert_rule_test:
      - {alertname: GpuFabricDown, eval_time: 4m, exp_alerts: []}
      - alertname: GpuFabricDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n has not joined its fabric

  - name: a lasting fabric fault
    interval: 1m
    input_series:
      - series: 'gputopo_fabric_healthy{job="gputopo",instance="n",gpu="0"}'
        values: 1 0x9
    alert_rule_test:
      - {alertname: GpuFabricUnhealthy, eval_time: 2m, exp_alerts: []}
      - alertname: GpuFabricUnhealthy
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", gpu: "0", severity: critical}
            exp_annotations:
              summary: The driver reports a fabric fault for GPU 0 on n

  - name: a port that fails, but not a spare
    interval: 1m
    input_series:
      - series: 'gputopo_nic_port_up{job="gputopo",instance="n",nic="mlx5_0",port="1"}'
        values: 1 0x9
      - series: 'gputopo_nic_port_up{job="gputopo",instance="n",nic="mlx5_1",port="1"}'
        values: 0x10
    alert_rule_test:
      - {alertname: RdmaPortDown, eval_time: 2m, exp_alerts: []}
      - alertname: RdmaPortDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: gputopo, instance: "n", nic: mlx5_0, port: "1", severity: warning}
            exp_annotations:
              summary: mlx5_0 port 1 on n went down
