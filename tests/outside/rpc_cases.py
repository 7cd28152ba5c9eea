"""A request for each RPC, and what its replies must say, in canonical JSON.

Every outside client is held to the same expectations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

NODE_SERVICE = "gputopo.v1.GpuTopology"
CLUSTER_SERVICE = "gputopo.v1.ClusterTopology"
# Node cases expect the first node of this fleet; cluster cases expect all of it, with the fault.
FLEET = "gb200-nvl72=2,hgx-h100=2"
FAULT = "hgx-h100-2:nvlink-down"
NAMES = ["gb200-nvl72-1", "gb200-nvl72-2", "hgx-h100-1", "hgx-h100-2"]


@dataclass(frozen=True)
class Case:
    request: Json
    check: Callable[..., None]
    # Messages to read from a stream; each is an argument of `check`.
    replies: int = 1


def list_devices(reply: Json) -> None:
    assert reply["agent"]["origin"] == "ORIGIN_SIMULATED"
    assert [gpu["index"] for gpu in reply["devices"]] == [0, 1, 2, 3]
    assert len({gpu["uuid"] for gpu in reply["devices"]}) == 4
    gpu = reply["devices"][0]
    assert (gpu["model"], gpu["pciAddress"]) == ("NVIDIA GB200", "0008:06:00.0")
    assert gpu["cuda"]["computeCapability"] == "10.0"
    assert gpu["links"] == []
    assert len(reply["nics"]) == 4


def get_nvlinks(reply: Json) -> None:
    [gpu] = reply["devices"]
    assert gpu["index"] == 1
    links = [(link["state"], link["version"], link["farEnd"]) for link in gpu["links"]]
    assert links == [("LINK_STATE_UP", "NVLINK_VERSION_V5_0", "FAR_END_SWITCH")] * 18
    assert [(pair["first"], pair["second"]) for pair in reply["pairs"]] == [(0, 1), (1, 2), (1, 3)]
    assert {int(pair["bytesPerSecond"]) for pair in reply["pairs"]} == {900 * 10**9}


def get_gpc_masks(reply: Json) -> None:
    [gpu] = reply["devices"]
    gpcs = gpu["layout"]["gpcs"]
    masks = [int(gpc["tpcMask"], 16) for gpc in gpcs]
    assert [mask.bit_count() for mask in masks] == [gpc["tpcCount"] for gpc in gpcs]
    # 76 TPCs, each in exactly one GPC: more than 64 bits can hold.
    assert sum(gpc["tpcCount"] for gpc in gpcs) == 76
    assert sum(masks) == 2**76 - 1
    assert gpu["layout"]["smCount"] == 152


def get_fabric(reply: Json) -> None:
    assert len(reply["devices"]) == 4
    for gpu in reply["devices"]:
        nvlink = gpu["fabric"]["nvlink"]
        assert (nvlink["state"], nvlink["statusCode"]) == ("REGISTRATION_STATE_COMPLETED", 0)
        assert gpu["fabric"]["domainId"] == f"{nvlink['clusterUuid']}.32766"
        assert gpu["rackPosition"]["slot"] == 1


def stream_telemetry(first: Json, second: Json) -> None:
    assert int(second["sequence"]) == int(first["sequence"]) + 1 + int(second["missedSamples"])
    assert second["intervalMs"] == 100
    [gpu] = second["devices"]
    assert gpu["index"] == 2
    assert 0 < gpu["power"]["drawWatts"] <= gpu["power"]["limitWatts"]
    assert gpu.get("memory") is None


def get_topology(reply: Json) -> None:
    assert reply["freshness"]["stale"] is False
    assert reply["node"]["agent"]["hostname"] == NAMES[0]
    assert [len(gpu["links"]) for gpu in reply["node"]["devices"]] == [18] * 4


def watch_topology(whole: Json, heartbeat: Json) -> None:
    get_topology(whole)
    assert whole["events"]["cursor"]["epoch"] == whole["node"]["agent"]["epoch"]
    assert heartbeat.get("node") is None
    assert heartbeat["revision"] == whole["revision"]


def list_events(reply: Json) -> None:
    assert reply["agent"]["hostname"] == NAMES[0]
    assert reply["events"] == []


def list_nodes(reply: Json) -> None:
    assert [node["name"] for node in reply["nodes"]] == NAMES[:3]
    assert {node["state"] for node in reply["nodes"]} == {"NODE_STATE_FRESH"}
    assert [len(node["node"]["devices"]) for node in reply["nodes"]] == [4, 4, 8]
    assert reply["nextPageToken"]


def list_domains(reply: Json) -> None:
    [domain] = reply["domains"]
    assert (domain["nodes"], domain["gpus"], domain["usableGpus"]) == (NAMES[:2], 8, 8)


def list_findings(reply: Json) -> None:
    failed = [each for each in reply["findings"] if each["severity"] == "SEVERITY_FAIL"]
    assert {(each["node"], each["code"]) for each in failed} == {("hgx-h100-2", "nvlink-down")}


def place(reply: Json) -> None:
    # One H100 node is partly busy and the other is broken, which leaves the rack.
    placement = reply["placement"]
    shares = [(node["name"], len(node["gpus"])) for node in placement["nodes"]]
    assert shares == [(NAMES[0], 4), (NAMES[1], 4)]
    assert placement["domainId"].endswith(".32766")
    assert placement["bottleneck"]["kind"] == "BOTTLENECK_KIND_LINKS"


def place_jobs(reply: Json) -> None:
    first, second, third = reply["outcomes"]
    assert [node["name"] for node in first["placement"]["nodes"]] == NAMES[:2]
    assert first["placement"]["unknownNames"][0]["kind"] == "UNKNOWN_NAME_KIND_NODE"
    assert [node["name"] for node in second["placement"]["nodes"]] == [NAMES[2]]
    assert third["refusal"]["prospect"] == "PROSPECT_WHEN_FREE"
    assert int(reply["revision"]) > 0


def score(reply: Json) -> None:
    assert [(node["node"], node["score"]) for node in reply["nodes"]] == [
        (NAMES[2], 100),
        (NAMES[3], 0),
    ]
    assert "nvlink-down" in reply["nodes"][1]["reason"]


def explain(reply: Json) -> None:
    assert [finding["code"] for finding in reply["findings"]] == ["nvlink-down"]
    assert reply["placement"]["bottleneck"]["links"] == 17


def watch_cluster(reply: Json) -> None:
    assert sorted(node["name"] for node in reply["nodes"]) == NAMES
    assert all(node.get("node") is None for node in reply["nodes"])
    assert reply["complete"] is True and reply["resync"] is True
    assert int(reply["cursor"]["revision"]) == int(reply["revision"]) > 0
    usable = {node["name"]: node["usable"]["onNode"] for node in reply["nodes"]}
    assert usable["hgx-h100-2"] == [0, 1, 3, 4, 5, 6, 7]


def summarize(nodes: Json, families: Json) -> None:
    worst = {node["name"]: node.get("worst") for node in nodes["part"]["nodes"]}
    assert worst == dict.fromkeys(NAMES) | {"hgx-h100-2": "SEVERITY_FAIL"}
    counts = [(each["nodes"], each["ok"], each["fail"]) for each in families["part"]["families"]]
    assert counts == [("gb200-nvl72-[1-2]", 2, 0), ("hgx-h100-[1-2]", 1, 1)]


def list_cluster_events(reply: Json) -> None:
    assert (reply["node"], reply["error"]) == (NAMES[0], "")
    list_events(reply["reply"])


def get_cluster_fabric(reply: Json) -> None:
    assert (reply["node"], reply["error"]) == (NAMES[0], "")
    get_fabric(reply["reply"])


def stream_cluster_telemetry(*replies: Json) -> None:
    for reply in replies:
        assert (reply["node"], reply["error"]) == ("hgx-h100-1", "")
        watts = [gpu["power"]["drawWatts"] for gpu in reply["sample"]["devices"]]
        assert len(watts) == 8 and min(watts) > 0


POWER = {"groups": ["METRIC_GROUP_POWER"], "intervalMs": 100}
JOBS = [{"gpus": 8, "model": "GB200"}, {"gpus": 8}, {"gpus": 8}]
ALLOCATIONS = [{"node": NAMES[2]}, {"node": "departed", "indexes": [0]}]
BUSY = [{"node": "hgx-h100-1", "indexes": [0]}]
CASES = {
    NODE_SERVICE: {
        "ListDevices": Case({}, list_devices),
        "GetNvlinks": Case({"devices": ["1"]}, get_nvlinks),
        "GetGpcMasks": Case({"devices": ["0008:06:00.0"]}, get_gpc_masks),
        "GetFabric": Case({}, get_fabric),
        "StreamTelemetry": Case({"devices": ["2"], **POWER}, stream_telemetry, replies=2),
        "GetTopology": Case({}, get_topology),
        "WatchTopology": Case({"heartbeatMs": 100}, watch_topology, replies=2),
        "ListEvents": Case({"maxAgeMs": "60000"}, list_events),
    },
    CLUSTER_SERVICE: {
        "ListNodes": Case({"pageSize": 3}, list_nodes),
        "ListDomains": Case({}, list_domains),
        "ListFindings": Case({}, list_findings),
        "Place": Case({"gpus": 8, "busy": BUSY, "guarantees": {"oneDomain": True}}, place),
        "PlaceJobs": Case({"jobs": JOBS, "allocations": ALLOCATIONS}, place_jobs),
        "Score": Case({"job": {"gpus": 8, "candidateNodes": ["hgx-h100-[1-2]"]}}, score),
        "Explain": Case({"gpus": [{"node": NAMES[3]}]}, explain),
        "WatchCluster": Case({"statesOnly": True}, watch_cluster),
        "StreamClusterTelemetry": Case(
            {"nodes": "hgx-h100-1", **POWER}, stream_cluster_telemetry, replies=2
        ),
        "Summarize": Case({}, summarize, replies=2),
        "ListClusterEvents": Case({"nodes": NAMES[0], "maxAgeMs": "60000"}, list_cluster_events),
        "GetClusterFabric": Case({"nodes": NAMES[0]}, get_cluster_fabric),
    },
}
RPCS = [(service, method) for service, methods in CASES.items() for method in methods]
