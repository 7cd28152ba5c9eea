"""Running programs, ours and other people's. One that is not on PATH fails the test."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from waiting import until

# The `spawn` fixture, which ends what it started when the test does.
Spawn = Callable[..., subprocess.Popen]


def attempt(*command: object, **options: object) -> subprocess.CompletedProcess[str]:
    options.setdefault("timeout", 60)
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def run(*command: object, **options: object) -> str:
    """The output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{done.args}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def addresses(nodes_file: Path) -> dict[str, str]:
    return dict(line.split("=") for line in nodes_file.read_text().split())


def check_main_job(installed: Path, spawn: Spawn, directory: Path) -> None:
    """Installed programs serve a fleet, find its fault and place a job, with nothing else."""
    bare = {"cwd": directory, "env": {}}
    fleet = ["--fleet", "hgx-h100=2,mi300x=1", "--fault", "hgx-h100-1:nvlink-down:3"]
    spawn([installed / "topod", "simulate", *fleet, "--nodes-file", "nodes.txt"], **bare)
    until((directory / "nodes.txt").exists)
    topoctl = [installed / "topoctl", "--nodes", "@nodes.txt", "-o", "json"]

    matrices = json.loads(run(*topoctl, "matrix", **bare))["nodes"]
    assert matrices[1]["matrix"][0] == ["X"] + ["NV18"] * 7

    checked = attempt(*topoctl, "check", **bare)
    assert checked.returncode == 1, checked.stderr
    findings = json.loads(checked.stdout)["findings"]
    assert {(each["node"], each["code"]) for each in findings} == {("hgx-h100-1", "nvlink-down")}

    placed = json.loads(run(*topoctl, "place", "--gpus", "8", "--busy", "mi300x-1:0", **bare))
    assert [(node["name"], len(node["gpus"])) for node in placed["nodes"]] == [("hgx-h100-2", 8)]
