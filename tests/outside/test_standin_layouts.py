"""NVIDIA's binding and topod read the same stand-in library, and must agree on every field.

The stand-in and the agent have one author, so a wrong layout in both would pass every other test.
"""

import json
import subprocess
import sys

import pytest
from standins import GB200, NvidiaNode

IN_A_RACK = GB200 | {"hides_far_ends": True, "fabric": [3, 0, 0x5C, 32766, 0x4A9, 2]}
BRIDGED = {"architecture": 7, "compute_capability": [8, 0], "link_version": 5, "links": 12}
# Between them these fill every struct that the agent reads, in each of its versions. With each
# comes something that must be among the comparisons.
MACHINES = {
    "hgx": (
        {
            "gpus": [
                {"slot": 4, "sleeping_links": [2]},
                {"slot": 0, "down_links": [3]},
                {"slot": 1, "mig_places": [1, 4]},
            ],
            "fabric_version": 2,
        },
        "GPU 1 partitions[1].gpuInstanceId: ours 11, theirs 11",
    ),
    "rack": ({"gpus": [IN_A_RACK, IN_A_RACK]}, "GPU 0 rackPosition.slot: ours 19, theirs 19"),
    "bridged pair": (
        {"gpus": [BRIDGED | {"peer": 1}, BRIDGED | {"peer": 0}], "fabric_version": 1},
        "GPU 0 links[11].farPciAddress: ours 0000:2a:00.0, theirs 0000:2a:00.0",
    ),
}


@pytest.fixture
def check(repository, tmp_path):
    def run(node, binaries, sections):
        script, out = repository / "tests/hardware/check.py", tmp_path / "out"
        command = [sys.executable, script, "--bin", binaries, "--out", out, "--sections", sections]
        status = subprocess.run(command, env=node.environment, timeout=300).returncode
        return status, json.loads((out / "report.json").read_text())

    return run


@pytest.mark.parametrize("machine", MACHINES)
def test_the_binding_agrees(check, binaries, tmp_path, machine):
    scenario, comparison = MACHINES[machine]
    node = NvidiaNode(binaries, tmp_path / "node", **scenario)
    status, report = check(node, binaries, "nvml,cuda")
    assert status == 0
    assert comparison in report["nvml"]["agreed"]
    # The 16 properties, and the ordinal.
    assert sum(line.startswith("GPU 0 ") for line in report["cuda"]["agreed"]) == 17


def test_a_difference_fails_and_a_missing_part_is_no_pass(check, binaries, tmp_path):
    theirs = NvidiaNode(binaries, tmp_path / "theirs", [{}])
    ours = NvidiaNode(binaries, tmp_path / "ours", [{"name": "other", "link_replays": 5}])
    wrappers = tmp_path / "ours"
    (wrappers / "topoctl").symlink_to(binaries / "topoctl")
    script = f"#!/bin/sh\nGPUTOPO_STANDIN='{ours.scenario}' exec '{binaries}/topod' \"$@\"\n"
    (wrappers / "topod").write_text(script)
    (wrappers / "topod").chmod(0o755)

    status, report = check(theirs, wrappers, "nvml,cuda,gpc")
    assert status == 1
    differing = {line.split(":")[0] for line in report["nvml"]["failed"]}
    assert differing == {"GPU 0 model", *(f"GPU 0 link{n}.errors.replays" for n in range(18))}
    assert report["cuda"]["failed"] == ["GPU 0 name: ours other, theirs NVIDIA H100 80GB HBM3"]
    # The stand-in cannot launch a kernel.
    assert report["gpc"]["verdict"] == "NOT RUN"
