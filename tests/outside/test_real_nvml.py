"""topod and topoctl on NVIDIA's real libnvidia-ml, and beside the real nvidia-smi."""

import json
import subprocess
import sys
import urllib.request

import pytest
from real_nvml import NO_FABRIC, REGISTERING, RealNode, board, libraries, mesh
from standins import NvidiaNode
from waiting import until

MIG = {"mig_places": [0]}
# Each machine, and all that `check` must find on it.
MACHINES = {
    "healthy": (board(), []),
    "mesh": (mesh(), []),
    "dead link": (board({2: {"down_links": [3]}}), ["fail nvlink-down [2]"]),
    "MIG on some": (board({6: MIG, 7: MIG}), []),
    "MIG in a mesh": (mesh({3: MIG}), []),
    "lone module": ([{"links_enabled": False, "fabric": NO_FABRIC}], []),
    "container": ([{"denied": slot != 2} for slot in range(8)], []),
    "untrained": (
        [{"links_enabled": False, "fabric": REGISTERING}] * 4,
        ["warn fabric-starting [0, 1, 2, 3]"],
    ),
    "no NVLink": ([{"links": 0, "fabric": NO_FABRIC}] * 2, ["warn links-missing [0, 1]"]),
    "C2C": (
        [{"grace": True, "pcie_width": 1, "c2c_links_up": up} for up in (5, 4)],
        ["fail c2c-down [1]"],
    ),
    "narrow slot": (board({1: {"pcie_width": 8}}, 4), ["warn pcie-width [1]"]),
}


@pytest.fixture(params=libraries(), ids=lambda folder: folder.name)
def node(request, repository, binaries, tmp_path):
    return RealNode(repository, binaries, request.param, tmp_path)


class Agent:
    def __init__(self, binaries, address, metrics_address):
        self.metrics_url = f"http://{metrics_address}/metrics"
        self.command = [binaries / "topoctl", "--nodes", address, "--timeout", "20s"]

    def run(self, *arguments):
        return subprocess.run([*self.command, *arguments], capture_output=True, text=True)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "-o", "json").stdout)

    def metrics(self):
        return urllib.request.urlopen(self.metrics_url).read().decode()

    def findings(self):
        findings = self.json("check")["findings"]
        return [f"{each['severity']} {each['code']} {each['gpus']}" for each in findings]

    def has_read_its_node(self):
        snapshot = self.run("snapshot").stdout
        signs = ("STARTING", "no answer", "not answered yet")
        return '"agent"' in snapshot and not any(sign in snapshot for sign in signs)


@pytest.fixture
def start(node, binaries, spawn, free_port, tmp_path):
    def start_on(gpus, **rest):
        node.play(gpus, **rest)
        address = f"unix:{tmp_path}/socket"
        metrics = f"127.0.0.1:{free_port()}"
        command = node.command(binaries / "topod", "--listen", address, "--metrics-listen", metrics)
        spawn(command, env=node.environment)
        agent = Agent(binaries, address, metrics)
        until(agent.has_read_its_node)
        return agent

    return start_on


@pytest.fixture
def watch(spawn):
    def events_of(agent):
        command = ["timeout", "60", *agent.command, "watch", "-o", "json"]
        process = spawn(command, stdout=subprocess.PIPE, text=True)
        until(lambda: "gputopo_agent_streams 1" in agent.metrics())
        return map(json.loads, process.stdout)

    return events_of


@pytest.mark.parametrize("machine", MACHINES)
def test_the_verdict(start, machine):
    gpus, expected = MACHINES[machine]
    agent = start(gpus)
    until(lambda: agent.findings() == expected)
    has_failure = any(finding.startswith("fail") for finding in expected)
    assert agent.run("check").returncode == int(has_failure)


@pytest.mark.parametrize("machine", MACHINES)
def test_nvidia_smi_and_the_binding_agree(node, repository, binaries, tmp_path, machine):
    node.play(MACHINES[machine][0])
    script, out = repository / "tests/hardware/check.py", tmp_path / "out"
    node.run(sys.executable, script, "--bin", binaries, "--out", out, "--sections", "nvml,smi")
    report = json.loads((out / "report.json").read_text())
    assert (report["smi"]["verdict"], report["smi"]["failed"]) == ("passed", [])
    # The stand-in driver plays neither power nor temperature.
    assert [line for line in report["nvml"]["failed"] if "failed readings" not in line] == []
    assert len(report["nvml"]["agreed"]) > 20


@pytest.mark.parametrize("machine", MACHINES)
def test_the_stand_in_for_nvml_answers_as_the_real_one(
    node, repository, binaries, tmp_path, machine
):
    gpus = MACHINES[machine][0]
    node.play(gpus)
    command = [sys.executable, repository / "tests/outside/nvml_answers.py"]
    real = json.loads(node.run(*command).stdout)
    stand_in = NvidiaNode(binaries, tmp_path / "stand-in", gpus, driver_version=real["driver"])
    assert json.loads(subprocess.check_output(command, env=stand_in.environment)) == real


@pytest.mark.parametrize("wiring", [board, mesh])
def test_a_link_that_dies_reaches_a_watcher_and_recovers(node, start, watch, wiring):
    agent = start(wiring())
    events = watch(agent)
    node.play(wiring({1: {"down_links": [7]}}))
    event = next(line["event"] for line in events if line["kind"] == "link-down")
    assert (event["index"], event["link"]) == (1, 7)
    until(lambda: "fail nvlink-down [1]" in agent.findings())
    node.play(wiring())
    until(lambda: agent.findings() == [])


@pytest.mark.parametrize("wiring", [board, mesh])
def test_mig_switched_on_live_is_no_fault_and_an_xid_arrives(node, start, watch, wiring):
    agent = start(wiring())
    events = watch(agent)
    node.play(wiring({3: MIG}))
    until(lambda: agent.json("devices")["nodes"][0]["devices"][3].get("partitionMode") == "MIG")
    assert agent.findings() == []

    node.play(wiring({3: MIG, 1: {"xids": [79]}}))
    kinds = []
    for line in events:
        kinds.append(line["kind"])
        if line["kind"] == "xid":
            assert (line["gpu"], line["event"]["xid"]["code"]) == (1, 79)
            break
    assert "xid" in kinds and "link-down" not in kinds


def test_a_lost_gpu_leaves_the_others_their_xids(node, start, watch):
    agent = start(board(count=4))
    events = watch(agent)
    node.play(board({1: {"lost": True}}, 4))
    until(lambda: agent.findings() == ["fail gpu-lost [1]"])
    node.play(board({1: {"lost": True}, 2: {"xids": [31]}}, 4))
    assert next(line["gpu"] for line in events if line["kind"] == "xid") == 2


@pytest.mark.parametrize("shows_pci_bus", [True, False])
def test_a_poll_seldom_takes_the_lock_of_all_gpus(node, start, shows_pci_bus):
    """It counts by samples and not by time, so that a busy machine changes nothing."""
    agent = start(board(), shows_pci_bus=shows_pci_bus)
    before = node.controls_that_lock_all()
    samples = agent.run("telemetry", "--interval", "100ms", "--count", "30", "-o", "json")
    first, *_, last = map(json.loads, samples.stdout.splitlines())
    polls = (int(last["freshness"]["uptimeMs"]) - int(first["freshness"]["uptimeMs"])) / 100
    # To read the state of each link would take 19 for each GPU.
    assert 0 < (node.controls_that_lock_all() - before) / polls / 8 < 2
