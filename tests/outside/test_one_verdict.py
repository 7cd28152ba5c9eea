"""Every kind of fault goes through everything that says whether a GPU is fit, and all agree."""

import json
import re
import subprocess
from collections import defaultdict

import pytest
import yaml
from fault_cases import CASES, FLEET, SILENT
from grpcurl import CallError, Grpcurl
from rpc_cases import CLUSTER_SERVICE, NODE_SERVICE
from waiting import until

ANSWERING = [case.as_its_agent_sees_it() for case in CASES if case is not SILENT]
# The silent node costs each command this long, and a busy machine must answer for the others in it.
TIMEOUT = "5s"


class Cluster:
    def __init__(self, binaries, nodes_file, snapshot):
        self.topoctl = binaries / "topoctl"
        self.nodes = ["--nodes", f"@{nodes_file}", "--timeout", TIMEOUT]
        self.addresses = dict(line.split("=") for line in nodes_file.read_text().split())
        self.snapshot = snapshot
        subprocess.run([self.topoctl, "snapshot", snapshot, *self.nodes], capture_output=True)

    def ask(self, *words):
        command = [self.topoctl, *words, "--from", self.snapshot]
        return subprocess.run(command, capture_output=True, text=True)

    def json(self, *words):
        return json.loads(self.ask(*words, "-o", "json").stdout)


def codes_in(findings):
    return {finding["code"] for finding in findings}


def check_agents(cluster):
    for case in ANSWERING:
        agent = Grpcurl(cluster.addresses[case.node])
        [reply] = agent.call(f"{NODE_SERVICE}/GetTopology", {})
        [watched] = agent.call(f"{NODE_SERVICE}/WatchTopology", {"resume": {"epoch": "1"}})
        node = reply["node"]
        assert codes_in(node["findings"]) == case.expected_codes, case
        assert watched["node"]["findings"] == node["findings"], case
        events = watched["events"]["events"] + watched["events"]["nodeEvents"]
        raised = [each["finding"] for each in events if each["kind"] == "EVENT_KIND_FINDING_RAISED"]
        assert codes_in(raised) == case.expected_codes, case
        assert usable_by_the_protos_rule(node) == case.usable, case
        for finding in node["findings"]:
            assert int(finding["sinceUnixMs"]) > 0, case
            assert finding["subject"]["kind"] != "SUBJECT_KIND_UNSPECIFIED", case
            named = [node["devices"][index] for index in finding["gpus"]]
            for gpu, identity in zip(named, finding["gpuIdentities"], strict=True):
                assert identity.items() <= gpu.items() and identity["serial"], case


def usable_by_the_protos_rule(node):
    """What a caller in another language would work out from finding.proto."""
    answering = ("DEVICE_STATUS_OK", "DEVICE_STATUS_STALE")
    usable = {gpu["index"] for gpu in node["devices"] if gpu["status"] in answering}
    for finding in node["findings"]:
        if finding["effect"] not in ("EFFECT_ADVISORY", "EFFECT_NO_MULTI_NODE_JOBS"):
            usable -= set(finding["gpus"] or usable)
    return usable


def check_metrics_and_alerts(cluster, prometheus, port):
    nodes = {f"{ip.split(':')[0]}:{port}": name for name, ip in cluster.addresses.items()}
    query = prometheus([target for target, name in nodes.items() if name != SILENT.node])

    def by_node(expression, label):
        values = defaultdict(set)
        for series in query(expression):
            values[nodes[series["metric"]["instance"]]].add(series["metric"][label])
        return values

    codes = by_node("gputopo_finding", "code")
    usable = by_node('gputopo_gpu_usable{jobs="one-node"} == 1', "gpu")
    across = by_node('gputopo_gpu_usable{jobs="multi-node"} == 1', "gpu")
    expected_alerts = {case.node: case.expected_codes for case in ANSWERING if case.fault}
    until(lambda: by_node("ALERTS", "code") == expected_alerts)
    urgency = by_node("ALERTS", "severity")
    for case in ANSWERING:
        assert codes[case.node] == case.expected_codes, case
        assert set(map(int, usable[case.node])) == case.usable, case
        assert set(map(int, across[case.node])) == case.usable_across_nodes, case
        is_urgent = case.severity == "fail" or case.fault == "stale"
        assert ("critical" in urgency[case.node]) == is_urgent, case
    assert query("count by (instance, code, gpu) (ALERTS) > 1") == []


def health_labels(case):
    labels = {
        "gputopo.io/health": case.severity,
        "gputopo.io/usable": str(len(case.usable)),
        "gputopo.io/usable-across-nodes": str(len(case.usable_across_nodes)),
    }
    return labels if case.gpus else {}


def check_labels(cluster, features):
    in_files = {}
    for case in ANSWERING:
        lines = (features / case.node).read_text().splitlines()
        labels = dict(line.split("=") for line in lines if not line.startswith("#"))
        assert health_labels(case).items() <= labels.items(), case
        in_files[case.node] = labels
    assert "gputopo.io/fabric-domain" not in in_files["gb200-nvl72-4"]

    assert cluster.ask("export", "labels").returncode == 3
    items = yaml.safe_load(cluster.ask("export", "labels", "--allow-partial").stdout)["items"]
    exported = {item["metadata"]["name"]: item["metadata"]["labels"] for item in items}
    assert set(exported) == {case.node for case in CASES if case.is_exported}
    for case in (case for case in CASES if case.is_exported):
        assert health_labels(case).items() <= exported[case.node].items(), case
        assert exported[case.node] == in_files[case.node] or not case.agent_knows, case


def check_commands(cluster):
    findings = cluster.json("check")["findings"]
    verdicts = {node["name"]: node["verdict"] for node in cluster.json("status")["nodes"]}
    for case in CASES:
        own = [finding for finding in findings if finding["node"] == case.node]
        assert codes_in(own) == case.expected_codes, case
        assert verdicts[case.node] == case.severity, case


def place(service, nodes, gpus):
    """The GPUs that a job gets on each node, when it may have only these nodes."""
    others = [case.node for case in CASES if case.node not in nodes]
    [reply] = service.call(f"{CLUSTER_SERVICE}/Place", {"gpus": gpus, "excludedNodes": others})
    placed = reply.get("placement", {}).get("nodes", [])
    return {node["name"]: {gpu["index"] for gpu in node["gpus"]} for node in placed}


def check_service(service):
    [listed] = service.call(f"{CLUSTER_SERVICE}/ListNodes", {"statesOnly": True})
    [watched] = service.call(f"{CLUSTER_SERVICE}/WatchCluster", {"statesOnly": True})
    for reply in (listed, watched):
        codes = {node["name"]: codes_in(node["findings"]) for node in reply["nodes"]}
        assert codes == {case.node: case.expected_codes for case in CASES}
    for case in CASES:
        if case.usable:
            assert place(service, [case.node], len(case.usable)) == {case.node: case.usable}, case
        assert place(service, [case.node], len(case.usable) + 1) == {}, case


def check_jobs_that_span_nodes(cluster, service):
    for prefix in ("hgx-h100", "gb200-nvl72", "mi300x", "ualoe-pod"):
        cases = [case for case in CASES if case.node.startswith(prefix) and case.usable]
        expected = {case.node: case.usable_across_nodes for case in cases}
        most = sum(map(len, expected.values()))
        assert place(service, expected, most) == expected
        assert place(service, expected, most + 1) == {}

    domains = cluster.json("domains")["domains"]
    assert len(domains) == 3
    for domain in domains:
        members = [case for case in CASES if case.node in domain["nodes"]]
        usable = domain["usableGpus"]
        assert usable == sum(len(case.usable_across_nodes) for case in members)
        others = ",".join(case.node for case in CASES if case not in members)
        for gpus, status in ((usable, 0), (usable + 1, 1)):
            done = cluster.ask("place", "--same-domain", f"--gpus={gpus}", "--exclude", others)
            assert done.returncode == status, (domain, done)


def check_top(cluster, tmux):
    command = " ".join(map(str, [cluster.topoctl, "top", *cluster.nodes]))
    tmux("new-session", "-d", "-x", "120", "-y", "60", command)

    def mismatches():
        rows = (line.split() for line in tmux("capture-pane", "-p").splitlines())
        states = {row[0]: row[1] for row in rows if len(row) > 1}
        wanted = {case.node: case.expected_codes or {"ok"} for case in CASES}
        # The column is too narrow for the longest codes.
        return [
            node
            for node, codes in wanted.items()
            if not any(code.startswith(states.get(node, "?")) for code in codes)
        ]

    until(lambda: not mismatches())


@pytest.fixture
def features(tmp_path):
    (tmp_path / "features").mkdir()
    return tmp_path / "features"


def test_all_agree(binaries, simulate, spawn, free_port, prometheus, tmux, features, tmp_path):
    faults = ",".join(f"{case.node}:{case.fault}" for case in CASES if case.fault)
    metrics_port = free_port()
    outputs = [f"--metrics-port={metrics_port}", f"--feature-dir={features}"]
    nodes_file = simulate(FLEET, "--fault", faults, *outputs)
    cluster = Cluster(binaries, nodes_file, tmp_path / "snapshot.json")
    service = Grpcurl(f"127.0.0.1:{free_port()}")
    spawn([cluster.topoctl, "serve", "--listen", service.address, *cluster.nodes])

    check_agents(cluster)
    check_labels(cluster, features)
    check_metrics_and_alerts(cluster, prometheus, metrics_port)
    until(lambda: service.call(f"{CLUSTER_SERVICE}/ListDomains", {}), CallError)
    check_service(service)
    check_top(cluster, tmux)
    check_commands(cluster)
    check_jobs_that_span_nodes(cluster, service)


def test_every_kind_of_fault_and_of_finding_has_a_case(binaries, repository):
    command = [binaries / "topod", "simulate", "--fleet=mi300x", "--fault=mi300x-1:?"]
    refusal = subprocess.run(command, capture_output=True, text=True).stderr
    kinds = re.search("choose from (.*)", refusal)[1].split(", ")
    assert set(kinds) == {case.fault for case in CASES if case.fault}

    manual = (repository / "docs/checks.md").read_text()
    codes = set(re.findall(r"(?m)^\| `([a-z0-9-]+)` \| (?:fail|warn|unknown)", manual))
    # These come from files and node lists, and not from hardware.
    unplayable = {"odd-bridge", "duplicate-node", "below-baseline", "nic-miscabled"}
    unplayable |= {"cannot-remember", "below-expectation", "unexpected"}
    assert codes - unplayable == set().union(*(case.expected_codes for case in CASES))
