"""promtool and a real Prometheus read topod's metrics, our alert rules and our dashboard."""

import json
import re
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from amd_node import AmdNode
from scraping import fetch
from standins import NvidiaNode
from waiting import until


def promtool(*arguments, text=None):
    return subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)


@pytest.fixture
def amd(tmp_path):
    return AmdNode(tmp_path / "sys")


@pytest.fixture
def nvidia(binaries, tmp_path):
    # Healthy, though a link sleeps, a GPU is sliced, and all idle their PCIe and are power capped.
    return NvidiaNode(
        binaries, tmp_path / "nvidia", [{"sleeping_links": [5]}, {"mig_places": [0]}, {}, {}]
    )


@pytest.fixture
def agent(binaries, spawn, free_port):
    """Starts topod, and returns once it has readings. Link traffic is the last to appear."""

    def start(*arguments, address=None, first_sign="link_transmit|NVLINK_BANDWIDTH", **options):
        address = address or f"127.0.0.1:{free_port()}"
        listen = ["--listen", f"127.0.0.1:{free_port()}", "--metrics-listen", address]
        process = spawn([binaries / "topod", *listen, *arguments], **options)
        url = f"http://{address}/metrics"
        until(lambda: re.search(first_sign, fetch(url)), OSError)
        return SimpleNamespace(address=address, url=url, process=process)

    return start


def rules_in(rules_file):
    groups = yaml.safe_load(rules_file.read_text())["groups"]
    return {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}


def test_our_names_pass_promtool_and_carry_base_units(agent, amd):
    text = fetch(agent(*amd.flags).url)
    done = promtool("check", "metrics", text=text)
    assert (done.returncode, done.stderr) == (0, "")
    gpu = 'gpu="0",uuid="GPU-00000000000000a0"'
    assert {
        f"gputopo_gpu_utilization_ratio{{{gpu}}} 0.75",
        f"gputopo_gpu_power_watts{{{gpu}}} 450",
        f"gputopo_gpu_energy_joules_total{{{gpu}}} 5000",
        f'gputopo_gpu_clock_hertz{{{gpu},clock="compute"}} 2100000000',
        f'gputopo_link_transmit_bytes_total{{{gpu},link="1"}} 2048000',
    } <= set(text.splitlines())


def test_dcgm_names_draw_only_naming_lints(agent, nvidia):
    text = fetch(agent("--metrics-names", "dcgm", env=nvidia.environment).url)
    naming = r"DCGM_\w+ .*(should have \"_total\" suffix|'camelCase'|should not include type)"
    lints = promtool("check", "metrics", text=text).stderr.splitlines()
    assert lints and [line for line in lints if not re.match(naming, line)] == []
    assert re.search(r'^DCGM_FI_DEV_FB_USED\{gpu="0",UUID=.*\} 1024$', text, re.MULTILINE)


def test_promtool_accepts_the_rules_and_each_has_a_passing_test(rules_file):
    tests = rules_file.with_name("alerts_test.yml")
    for arguments in (["check", "rules", rules_file], ["test", "rules", tests]):
        done = promtool(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    cases = [
        c for test in yaml.safe_load(tests.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == set(rules_in(rules_file))


def firing(query, agent):
    alerts = query(f'ALERTS{{alertstate="firing",instance="{agent.address}"}}')
    return {each["metric"]["alertname"] for each in alerts}


def dashboard_queries(repository):
    """By panel title, with Grafana's variables filled in."""
    panels = json.loads((repository / "deploy/grafana/gputopo.json").read_text())["panels"]
    return [
        (
            panel["title"],
            target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m"),
        )
        for panel in panels
        for target in panel.get("targets", [])
    ]


def test_alerts_and_panels_on_live_agents(agent, amd, nvidia, prometheus, rules_file, repository):
    first, second = agent(*amd.flags), agent(env=nvidia.environment)
    query = prometheus([first.address, second.address])
    rules = rules_in(rules_file)

    # An application's Xid is no fault of the hardware.
    nvidia.play([{"sleeping_links": [5], "xids": [31]}, {"mig_places": [0]}, {}, {}])
    until(lambda: query("gputopo_gpu_recent_xids"))
    assert [name for name, expression in rules.items() if query(expression)] == []
    assert query("count_over_time(ALERTS[5m])") == []
    assert [title for title, each in dashboard_queries(repository) if not query(each)] == []
    done = promtool("check", "metrics", text=fetch(second.url))
    assert (done.returncode, done.stderr) == (0, "")

    amd.break_down()
    unhealthy = {"fabric": [3, 0, 0, 0, 0x19A, 2], "xids": [31, 48]}
    nvidia.play([unhealthy, {"mig_places": [0]}, {"lost": True}, {"hangs": True}])
    on_amd = {
        "GpuLinkDown",
        "GpuPcieNarrow",
        "GpuFabricDown",
        "GpuUncorrectedMemoryErrors",
        "RdmaPortDown",
    }
    on_nvidia = {"GpuFatalXid", "GpuFabricUnhealthy", "GpuLost", "GputopoAgentStale"}
    until(lambda: (firing(query, first), firing(query, second)) == (on_amd, on_nvidia))
    done = promtool("check", "metrics", text=fetch(second.url))
    assert (done.returncode, done.stderr) == (0, "")

    # The node reboots, and comes back a GPU short.
    second.process.terminate()
    second.process.wait()
    until(lambda: "GputopoAgentDown" in firing(query, second))
    nvidia.play([{}, {}, {}])
    nvidia.boot("second")
    agent(address=second.address, env=nvidia.environment)
    until(lambda: firing(query, second) == {"GpuLost"})


def test_a_healthy_guest_with_one_gpu_fires_nothing(agent, binaries, tmp_path, prometheus):
    gpu = {"down_links": list(range(18)), "fabric": [0, 0, 0, 0, 0, 0]}
    guest = NvidiaNode(binaries, tmp_path / "guest", [gpu])
    running = agent(env=guest.environment, first_sign="gputopo_gpu_power_watts")
    query = prometheus([running.address])
    assert len(query("gputopo_gpu_usable == 1")) == 2
    assert query("count_over_time(ALERTS[5m])") == []
