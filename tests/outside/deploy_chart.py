"""Rendering the Helm chart."""

from pathlib import Path

import yaml
from deploy_programs import run

CHART = Path(__file__).resolve().parents[2] / "deploy/helm/gputopo"
TEMPLATE = ["helm", "template", "gputopo", CHART, "--namespace", "gpus"]


def flags(*settings: str) -> list[str]:
    return [f"--set={setting}" for setting in settings]


def render(*settings: str) -> dict[str, dict]:
    """The objects, by `Kind/name`."""
    objects = filter(None, yaml.safe_load_all(run(*TEMPLATE, *flags(*settings))))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pods(objects: dict[str, dict]) -> tuple[dict, dict]:
    """The agent's pod spec, and the aggregator's."""
    agent, aggregator = objects["DaemonSet/gputopo-agent"], objects["Deployment/gputopo-aggregator"]
    return agent["spec"]["template"]["spec"], aggregator["spec"]["template"]["spec"]
