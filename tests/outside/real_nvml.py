"""Runs programs on NVIDIA's real NVML, over the stand-in driver. See tests/standins/README.md."""

import os
import subprocess
from pathlib import Path

from rpc_cases import Json
from standins import write_scenario

NO_FABRIC = [0] * 6
REGISTERING = [2, 0, 0, 0, 0, 0]


def board(changes: dict[int, Json] | None = None, count: int = 8) -> list[Json]:
    return [(changes or {}).get(slot, {}) for slot in range(count)]


def mesh(changes: dict[int, Json] | None = None) -> list[Json]:
    return [
        {"peers": [peer for peer in range(4) if peer != slot], "fabric": NO_FABRIC} | gpu
        for slot, gpu in enumerate(board(changes, 4))
    ]


def libraries() -> list[Path]:
    """The folders that GPUTOPO_REAL_NVML lists, with colons between them."""
    folders = os.environ.get("GPUTOPO_REAL_NVML")
    assert folders, "GPUTOPO_REAL_NVML must name a folder with libnvidia-ml.so.1; .ci/run makes one"
    return [Path(folder) for folder in folders.split(":")]


class RealNode:
    def __init__(self, repository: Path, binaries: Path, library: Path, directory: Path) -> None:
        self.script = repository / "tests/standins/real-nvml"
        self.scenario = directory / "scenario.json"
        self.log = directory / "controls.log"
        self.environment = os.environ | {
            "GPUTOPO_REAL_NVML": str(library),
            "GPUTOPO_STANDIN_DRIVER": str(binaries / "libgputopo_standin_driver.so"),
        }

    def play(self, gpus: list[Json], **rest: object) -> None:
        write_scenario(self.scenario, gpus, **rest)

    def command(self, *arguments: object) -> list[str]:
        return [str(part) for part in (self.script, self.scenario, self.log, *arguments)]

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = self.command(*arguments)
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=300
        )

    def controls_that_lock_all(self) -> int:
        return self.log.read_text().count("lock=all")
