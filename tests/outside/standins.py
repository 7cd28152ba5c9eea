"""Sets up the stand-in NVML and libcuda for a process. See tests/standins/README.md."""

import json
import os
from pathlib import Path

from rpc_cases import Json

GB200 = {
    "name": "NVIDIA GB200",
    "architecture": 10,
    "compute_capability": [10, 0],
    "link_version": 7,
    "link_megabytes": 53125,
    "grace": True,
}


def write_scenario(path: Path, gpus: list[Json], **rest: object) -> None:
    """Replaces the file in one step, because a stand-in may be reading it."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"gpus": gpus, **rest}))
    draft.replace(path)


class NvidiaNode:
    def __init__(self, binaries: Path, directory: Path, gpus: list[Json], **rest: object) -> None:
        library = binaries / "libgputopo_standins.so"
        assert library.is_file(), f"no {library}: build the whole workspace"
        directory.mkdir()
        for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
            (directory / name).symlink_to(library)
        self.scenario = directory / "scenario.json"
        self.play(gpus, **rest)
        self.boot("first")
        # The directory stands for /sys and /dev too, which hides any real GPU from the agent.
        roots = ("LD_LIBRARY_PATH", "TOPOD_SYSFS_ROOT", "TOPOD_DEV_ROOT", "TOPOD_PROC_ROOT")
        own = dict.fromkeys(roots, str(directory)) | {"GPUTOPO_STANDIN": str(self.scenario)}
        self.environment = os.environ | own | {"TOPOD_STATE_DIR": str(directory / "state")}

    def boot(self, boot_id: str) -> None:
        """An agent notices when it next starts."""
        path = self.scenario.with_name("sys") / "kernel/random/boot_id"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(boot_id)

    def play(self, gpus: list[Json], **rest: object) -> None:
        write_scenario(self.scenario, gpus, **rest)
