"""A node's packets vanish and come back: the view goes stale, then catches up by itself."""

import json
import time

import grpc
import pytest
from deploy_cluster import ClusterService
from deploy_namespace import Namespace
from deploy_programs import addresses
from waiting import until

pytestmark = pytest.mark.heavy

KEPT, CUT = "hgx-h100-1", "hgx-h100-2"
# The link fails while nobody can hear of it.
FAULT_SECONDS = 10
# Dropped on arrival, so that the sender gets no error, as with a dead switch.
DROP = """table inet cut {{
    chain arriving {{
        type filter hook input priority 0
        ip saddr {ip} drop
        ip daddr {ip} drop
    }}
}}
"""


def test_watch_and_serve_converge(binaries, repository, spawn, tmp_path):
    network, nodes, log = Namespace(spawn), tmp_path / "nodes.txt", tmp_path / "watch.jsonl"
    service = ClusterService(repository, tmp_path / "cluster.sock", tmp_path)
    fleet = ["--fleet", "hgx-h100=2", "--fault", f"{CUT}:nvlink-down:3@{FAULT_SECONDS}s"]
    network.spawn([binaries / "topod", "simulate", *fleet, "--nodes-file", nodes])
    until(nodes.exists)
    fault_time = time.monotonic() + FAULT_SECONDS
    topoctl = [binaries / "topoctl", "--nodes", f"@{nodes}"]
    with log.open("w") as output:
        network.spawn([*topoctl, "watch", "-o", "json"], stdout=output)
    network.spawn([*topoctl, "serve", "--listen", f"unix:{tmp_path}/cluster.sock"])

    def watched():
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]]

    def findings():
        return {(each["node"], each["code"]) for each in service.call("ListFindings")["findings"]}

    until(lambda: service.states() == {KEPT: "FRESH", CUT: "FRESH"}, grpc.RpcError)
    # `watch` says nothing when it connects, so the kernel is asked.
    ip = addresses(nodes)[CUT].partition(":")[0]
    sockets = ["ss", "-Hti", "state", "established", "dst", ip]
    until(lambda: network.run(*sockets).count("bytes_received") == 2)
    time.sleep(1)
    network.run("nft", "-f", "-", input=DROP.format(ip=ip))
    assert time.monotonic() < fault_time - 1, "the cut came too late to hide the fault"

    until(lambda: service.states() == {KEPT: "FRESH", CUT: "STALE"}, seconds=60)
    until(watched, seconds=60)
    time.sleep(max(0, fault_time + 2 - time.monotonic()))
    assert {(line["node"], line["kind"]) for line in watched()} == {(CUT, "unreachable")}
    assert (CUT, "nvlink-down") not in findings()

    network.run("nft", "delete", "table", "inet", "cut")
    until(lambda: service.states() == {KEPT: "FRESH", CUT: "FRESH"})
    until(lambda: findings() == {(CUT, "nvlink-down")})
    until(lambda: any(line["gpu"] == 3 for line in watched()))
    assert {line["node"] for line in watched()} == {CUT}
    assert "gap" in {line["kind"] for line in watched()}
