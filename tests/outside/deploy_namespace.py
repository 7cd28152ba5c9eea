"""A private network that holds only loopback. It needs no root, and ends with its processes."""

import os
import subprocess
from pathlib import Path

from deploy_programs import Spawn, run


class Namespace:
    def __init__(self, spawn: Spawn) -> None:
        script = "ip link set lo up && echo ready && exec sleep infinity"
        kinds = ["--net", "--mount"]
        # Root needs no user namespace, and Slurm's daemons do not start in one.
        mapping = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", *mapping, *kinds, "sh", "-c", script]
        holder = spawn(command, stdout=subprocess.PIPE)
        with holder.stdout:
            assert holder.stdout.readline() == b"ready\n", "cannot create a network namespace"
        self._spawn = spawn
        self.enter = ["nsenter", f"--target={holder.pid}", *kinds]
        self.enter += ["--user", "--preserve-credentials"] if mapping else []

    def run(self, *command: object, **options: object) -> str:
        return run(*self.enter, *command, **options)

    def spawn(self, command: list, **options: object) -> subprocess.Popen:
        return self._spawn([*self.enter, *command], **options)

    def use_hosts(self, hosts: Path) -> None:
        """Names resolve by this file from now on, in here only."""
        self.run("mount", "--bind", hosts, "/etc/hosts")
