"""The agent under test, read through topoctl as a user would read it."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from report import Json, NotRunError, write_json

# Without persistence mode, each GPU takes seconds to initialise.
START_SECONDS = 120


@dataclass(frozen=True)
class Agent:
    binaries: Path
    address: str
    pid: int

    def command(self, *arguments: str) -> list[str]:
        return [str(self.binaries / "topoctl"), *arguments, "--nodes", self.address]

    def output(self, *arguments: str) -> str:
        command = self.command(*arguments, "-o", "json")
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        if done.returncode != 0:
            raise NotRunError(f"topoctl {arguments[0]} gave {done.returncode}: {done.stderr}")
        return done.stdout

    def node(self) -> Json:
        return json.loads(self.output("snapshot"))["nodes"][0]["node"]

    def gpus(self) -> list[Json]:
        """NVIDIA's, without those that were given to another container."""
        all_gpus = self.node()["devices"]
        return [
            gpu for gpu in all_gpus if gpu["vendor"] == "VENDOR_NVIDIA" and not is_withheld(gpu)
        ]

    def matrix(self) -> Json:
        return json.loads(self.output("matrix"))["nodes"][0]

    def telemetry(self) -> dict[str, Json]:
        """Readings by UUID, all taken after this call began: a stream's first may be older."""
        lines = self.output("telemetry", "--interval", "400ms", "--count", "5").splitlines()
        samples = [gpu for line in lines[2:] for gpu in json.loads(line)["devices"]]
        # A busy host now and then costs a sample its PCIe rates, so prefer one that has them.
        samples.sort(key=lambda gpu: "rates" in gpu.get("pcie", {}))
        return {gpu["uuid"]: gpu for gpu in samples}


def is_withheld(gpu: Json) -> bool:
    problems = [(problem["aspect"], problem["cause"]) for problem in gpu["problems"]]
    return ("ASPECT_DEVICE", "CAUSE_NO_PERMISSION") in problems


def has_settled(node: Json) -> bool:
    """CUDA properties and GPC maps come later than the rest, or a problem in their place."""

    def is_answered(gpu: Json, key: str) -> bool:
        aspects = {problem["aspect"] for problem in gpu["problems"]}
        return key in gpu or f"ASPECT_{key.upper()}" in aspects

    readable = [gpu for gpu in node["devices"] if "nvmlIndex" in gpu]
    return all(source["state"] != "SOURCE_STATE_STARTING" for source in node["sources"]) and all(
        is_answered(gpu, key) for gpu in readable for key in ("cuda", "gpc")
    )


def wait_for(agent: Agent, process: subprocess.Popen[bytes]) -> Json:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(NotRunError):
            if has_settled(node := agent.node()):
                return node
        time.sleep(0.2)
    raise NotRunError("topod did not come up: see topod.log")


@contextlib.contextmanager
def running_agent(binaries: Path, out: Path) -> Iterator[Agent]:
    if not all((binaries / name).is_file() for name in ("topod", "topoctl")):
        raise NotRunError(f"no topod and topoctl in {binaries}: build them, or give --bin")
    with tempfile.TemporaryDirectory() as directory, (out / "topod.log").open("w") as log:
        address = f"unix:{directory}/topod.sock"
        command = [binaries.resolve() / "topod", "--listen", address, "--state-dir", directory]
        process = subprocess.Popen(command, stderr=log)
        try:
            agent = Agent(binaries.resolve(), address, process.pid)
            node = wait_for(agent, process)
            write_json(out / "node.json", node)
            if not agent.gpus():
                [detail] = [each["detail"] for each in node["sources"] if each["name"] == "nvml"]
                raise NotRunError(f"topod found no NVIDIA GPU: {detail}")
            yield agent
        finally:
            process.terminate()
            process.wait()
