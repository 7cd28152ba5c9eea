"""Fixtures for checking the built binaries with programs that other people wrote."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest
import yaml

pytest.register_assert_rewrite("rpc_cases")

from grpcurl import CallError, Grpcurl  # noqa: E402
from rpc_cases import CLUSTER_SERVICE, FAULT, FLEET, NAMES, NODE_SERVICE  # noqa: E402
from scraping import fetch  # noqa: E402
from waiting import until  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: slow or large; only the full check runs it")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def binaries(repository):
    directory = Path(os.environ.get("GPUTOPO_BIN", repository / "target/debug")).resolve()
    for name in ("topod", "topoctl"):
        assert (directory / name).is_file(), f"no {name} in {directory}: build, or set GPUTOPO_BIN"
    return directory


@pytest.fixture(scope="session")
def free_port():
    """Reserves ports. Each stays bound without listening, so Linux gives it to nobody who asks for
    a free one, and still lets a server with SO_REUSEADDR bind it."""
    with contextlib.ExitStack() as reservations:

        def reserve():
            holder = reservations.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            return holder.getsockname()[1]

        yield reserve


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """Keeps an agent from remembering the machine of another test."""
    monkeypatch.setenv("TOPOD_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture
def spawn():
    started = []

    def start(args, **popen_kwargs):
        # A process group of its own, so that teardown reaches the program's children too.
        popen_kwargs.setdefault("start_new_session", True)
        process = subprocess.Popen([str(arg) for arg in args], **popen_kwargs)
        started.append(process)
        return process

    yield start
    for process in reversed(started):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
        process.wait()


@pytest.fixture
def simulate(binaries, spawn, tmp_path):
    numbers = itertools.count(1)

    def start(fleet, *extra_args):
        nodes = tmp_path / f"nodes-{next(numbers)}.txt"
        command = [binaries / "topod", "simulate", "--fleet", fleet, "--nodes-file", nodes]
        process = spawn([*command, *extra_args])
        deadline = time.monotonic() + 30
        while not nodes.exists():
            assert process.poll() is None, f"topod simulate exited with {process.returncode}"
            assert time.monotonic() < deadline, "topod simulate never wrote its nodes file"
            time.sleep(0.02)
        return nodes

    return start


@pytest.fixture
def serve(binaries, simulate, spawn, free_port):
    """Starts the server of a gRPC service over `rpc_cases.FLEET`, and gives its address."""

    def start(service, authority=None):
        def tls(name, prefix="--tls"):
            return authority.our_flags(name, prefix) if authority else ()

        nodes = simulate(FLEET, "--fault", FAULT, *tls("agent"))
        if service == NODE_SERVICE:
            return dict(line.split("=") for line in nodes.read_text().split())[NAMES[0]]
        address = f"127.0.0.1:{free_port()}"
        command = [binaries / "topoctl", "serve", "--listen", address, "--nodes", f"@{nodes}"]
        spawn([*command, *tls("client"), *tls("agent", "--serve-tls")])
        client = Grpcurl(address, authority.grpcurl_flags()) if authority else Grpcurl(address)
        until(lambda: all_fresh(client), CallError)
        return address

    return start


def all_fresh(client):
    [reply] = client.call(f"{CLUSTER_SERVICE}/ListNodes", {"statesOnly": True})
    return [node["state"] for node in reply["nodes"]] == ["NODE_STATE_FRESH"] * len(NAMES)


@pytest.fixture
def rules_file(repository):
    return repository / "deploy/prometheus/alerts.yml"


@pytest.fixture
def prometheus(spawn, free_port, tmp_path, rules_file):
    """Starts Prometheus with our rules, and gives a function that asks it a query."""

    def start(targets):
        # promtool's tests cover the waiting times, which are minutes long.
        rules = re.sub(r"(?m)^ +for: .*\n", "", rules_file.read_text())
        (tmp_path / "alerts.yml").write_text(rules)
        configuration = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "gputopo", "static_configs": [{"targets": targets}]}],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(configuration))
        address = f"127.0.0.1:{free_port()}"
        flags = [f"--web.listen-address={address}", "--storage.tsdb.path=data"]
        spawn(["prometheus", "--config.file=prometheus.yml", *flags], cwd=tmp_path)

        def query(expression):
            url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            return json.loads(fetch(url))["data"]["result"]

        scraped = f"count(sum_over_time(up[1m]) >= 4) == {len(targets)}"
        until(lambda: query(scraped), OSError)
        return query

    return start


@pytest.fixture
def tmux(tmp_path):
    def call(*words):
        command = ["tmux", "-u", "-S", tmp_path / "tmux", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    yield call
    with contextlib.suppress(subprocess.CalledProcessError):
        call("kill-server")
