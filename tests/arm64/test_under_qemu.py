"""The programs of the arm64 package, under qemu. `.ci/arm64` builds them and runs this."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from standins import GB200, NvidiaNode

QEMU = "/usr/bin/qemu-aarch64-static"
ENVIRONMENT = os.environ | {"QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu"}
# An ELF header with machine 0xb7, and the mask that lets the type be an executable or a library.
MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
# The agent starts its collectors itself, so the kernel must know to start qemu for them. It is told
# so in namespaces of the test's own.
WITH_BINFMT = [
    *("unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"),
    "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc\n"
    'printf %s "$0" > /proc/sys/fs/binfmt_misc/register\n'
    'exec "$@"',
    f":arm64:M::{MAGIC}:{MASK}:{QEMU}:P",
]
HEALTHY = GB200 | {"fabric": [3, 0, 0x5C, 7, 0x1AA, 1]}


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    package, root = os.environ["GPUTOPO_ARM64_PACKAGE"], tmp_path_factory.mktemp("package")
    architecture = subprocess.check_output(["dpkg-deb", "--field", package, "Architecture"])
    assert architecture.strip() == b"arm64"
    subprocess.run(["dpkg", "--extract", package, root], check=True)
    return root / "usr/bin"


@pytest.fixture
def topod(programs, tmp_path):
    started = []

    def start(*arguments, **variables):
        command = [*WITH_BINFMT, programs / "topod", *arguments]
        state = {"TOPOD_STATE_DIR": str(tmp_path / "state")}
        started.append(subprocess.Popen(command, env=ENVIRONMENT | state | variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def topoctl(programs):
    def wait_for(pattern, *arguments):
        deadline = time.monotonic() + 120
        while True:
            command = [QEMU, programs / "topoctl", *arguments, "--timeout", "30s"]
            done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
            if re.search(pattern, done.stdout):
                return done
            assert time.monotonic() < deadline, done
            time.sleep(0.2)

    return wait_for


def test_a_simulated_rack_is_checked_over_mutual_tls(programs, topod, topoctl, tmp_path):
    subprocess.run([QEMU, programs / "topoctl", "certs", tmp_path], env=ENVIRONMENT, check=True)

    def tls(name):
        files = {"cert": f"{name}.crt", "key": f"{name}.key", "ca": "ca.crt"}
        return [f"--tls-{flag}={tmp_path / file}" for flag, file in files.items()]

    nodes, fault = tmp_path / "nodes.txt", "gb200-nvl72-2:nvlink-down:1"
    topod(
        "simulate", "--fleet=gb200-nvl72=3", "--fault", fault, "--nodes-file", nodes, *tls("agent")
    )
    common = ["--nodes", f"@{nodes}", *tls("client")]
    assert topoctl(r"\Agb200-nvl72-2\n", "check", "-o", "hostlist", *common).returncode == 1


def test_the_collectors_read_a_tray_and_see_a_link_die(topod, topoctl, tmp_path):
    built = Path(os.environ["GPUTOPO_ARM64_STANDINS"]).parent
    node = NvidiaNode(built, tmp_path / "node", [HEALTHY] * 4)
    address = f"unix:{tmp_path}/socket"
    agent = topod("--listen", address, **node.environment)

    topoctl(r"X +NV18 +NV18 +NV18", "matrix", "--nodes", address)
    topoctl(r'"multiprocessorCount": ?132', "devices", "-o", "json", "--nodes", address)
    topoctl(r'"drawWatts":312.5', "telemetry", "--count", "1", "-o", "json", "--nodes", address)
    assert Path(f"/proc/{agent.pid}/exe").resolve() == Path(QEMU).resolve()

    node.play([HEALTHY | {"down_links": [5]}] + [HEALTHY] * 3)
    assert topoctl("17 of 18 links up; down: 5", "check", "--nodes", address).returncode == 1
    agent.send_signal(signal.SIGTERM)
    assert agent.wait(60) == 0
