"""Sets up the stand-in NVML and libcuda for a process. See tests/standins/README.md."""

import json
import os
from pathlib import Path

from rpc_cases import Json


class NvidiaNode:
    def __init__(self, binaries: Path, directory: Path, gpus: list[Json], **rest: object) -> None:
        library = binaries / "libgputopo_standins.so"
        assert library.is_file(), f"no {library}: build the whole workspace"
        directory.mkdir()
        for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
            (directory / name).symlink_to(library)
        self.scenario = directory / "scenario.json"
        self.play(gpus, **rest)
        # The directory stands for /sys and /dev too, which hides any real GPU from the agent.
        roots = ("LD_LIBRARY_PATH", "TOPOD_SYSFS_ROOT", "TOPOD_DEV_ROOT", "TOPOD_PROC_ROOT")
        own = dict.fromkeys(roots, str(directory)) | {"GPUTOPO_STANDIN": str(self.scenario)}
        self.environment = os.environ | own

    def play(self, gpus: list[Json], **rest: object) -> None:
        draft = self.scenario.with_suffix(".draft")
        draft.write_text(json.dumps({"gpus": gpus, **rest}))
        draft.replace(self.scenario)
