"""promtool and a real Prometheus read topod's metrics, our alert rules and our dashboard."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from types import SimpleNamespace

import pytest
import yaml
from amd_node import AmdNode
from standins import NvidiaNode
from waiting import until

# Loopback needs no proxy, whatever the environment says.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with OPENER.open(url, timeout=10) as reply:
        return reply.read().decode()


def promtool(*arguments, text=None):
    return subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)


@pytest.fixture
def rules_file(repository):
    return repository / "deploy/prometheus/alerts.yml"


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
    """Starts topod, and returns once it has readings."""

    def start(*arguments, address=None, **options):
        address = address or f"127.0.0.1:{free_port()}"
        listen = ["--listen", f"127.0.0.1:{free_port()}", "--metrics-listen", address]
        process = spawn([binaries / "topod", *listen, *arguments], **options)
        # Link traffic is the last reading to appear.
        url = f"http://{address}/metrics"
        until(lambda: re.search("link_transmit|NVLINK_BANDWIDTH", fetch(url)), OSError)
        return SimpleNamespace(address=address, url=url, process=process)

    return start


@pytest.fixture
def prometheus(spawn, free_port, tmp_path, rules_file):
    """Starts Prometheus with our rules, and gives a function that asks it a query."""

    def start(targets):
        # promtool's tests cover the waiting times, which are minutes long.
        rules = re.sub(r"(?m)^ +for: .*\n", "", rules_file.read_text())
        (tmp_path / "alerts.yml").write_text(rules)
        configuration = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "gputopo", "static_configs": [{"targets": targets}]}],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(configuration))
        address = f"127.0.0.1:{free_port()}"
        flags = [f"--web.listen-address={address}", "--storage.tsdb.path=data"]
        spawn(["prometheus", "--config.file=prometheus.yml", *flags], cwd=tmp_path)

        def query(expression):
            url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            return json.loads(fetch(url))["data"]["result"]

        scraped = f"count(sum_over_time(up[1m]) >= 4) == {len(targets)}"
        until(lambda: query(scraped), OSError)
        return query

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
    # A rule with a misspelt metric would be silent too.
    names = set(re.findall(r"gputopo_\w+", " ".join(rules.values())))
    assert [name for name in names if not query(name)] == []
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

    # The node reboots, and comes back a GPU short.
    second.process.terminate()
    second.process.wait()
    until(lambda: "GputopoAgentDown" in firing(query, second))
    nvidia.play([{}, {}, {}])
    agent(address=second.address, env=nvidia.environment)
    until(lambda: firing(query, second) == {"GpuCountFell"})
