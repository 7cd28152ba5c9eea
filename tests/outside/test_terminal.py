"""What needs a real terminal or a real Graphviz."""

import subprocess

import pytest
from deploy_programs import attempt
from waiting import until


def start(tmux, command):
    tmux("new-session", "-d", "-x", "80", "-y", "24", f"{command}; echo exit $?; sleep 60")


def shows(tmux, text):
    until(lambda: text in tmux("capture-pane", "-p"))


@pytest.mark.parametrize("way", ["directly", "through an aggregator"])
def test_top_drills_down_to_a_dead_link_at_80_by_24(binaries, simulate, spawn, tmux, tmp_path, way):
    nodes = simulate("hgx-h100=60", "--fault", "hgx-h100-41:nvlink-down:1")
    topoctl, source = binaries / "topoctl", f"--nodes=@{nodes}"
    if way != "directly":
        socket = f"unix:{tmp_path}/cluster.sock"
        spawn([topoctl, "serve", "--timeout=20s", source, f"--listen={socket}"])
        source = f"--cluster={socket}"
        until(lambda: attempt(topoctl, "ping", source).returncode == 0)
    start(tmux, f"{topoctl} top --timeout 20s {source}")
    shows(tmux, "60 nodes: 59 ok, 0 warn, 1 fail, 0 unknown")
    assert tmux("capture-pane", "-p").splitlines()[2].split()[:2] == ["hgx-h100-41", "nvlink-down"]
    tmux("send-keys", "Enter")
    shows(tmux, "17/18")
    tmux("send-keys", "Down", "Enter")
    shows(tmux, "GB/s")
    shows(tmux, "switch 0000:c3:00.0")
    assert tmux("capture-pane", "-p").splitlines()[2].split()[:2] == ["0", "down"]
    tmux("send-keys", "q")
    shows(tmux, "exit 0")


@pytest.mark.parametrize(
    ("prefix", "is_coloured"), [("env -u NO_COLOR", True), ("NO_COLOR=1", False)]
)
def test_colour_is_for_terminals_that_want_it(binaries, simulate, tmux, prefix, is_coloured):
    nodes = simulate("mi300x=2", "--fault", "mi300x-1:gpu-lost")
    start(tmux, f"{prefix} {binaries}/topoctl check --nodes @{nodes}")
    shows(tmux, "exit 1")
    assert ("\x1b[31mFAIL" in tmux("capture-pane", "-p", "-e")) == is_coloured


@pytest.mark.parametrize(
    "node", ["hgx-h100-1", "dgx1-v100-1", "gb200-nvl72-1", "ualoe-pod-1", None]
)
def test_graphviz_draws_every_picture(binaries, simulate, node):
    nodes = simulate("hgx-h100=1,dgx1-v100=1,gb200-nvl72=2,ualoe-pod=1")
    command = [binaries / "topoctl", "graph", "--nodes", f"@{nodes}", *([node] if node else [])]
    source = subprocess.run(command, capture_output=True, check=True).stdout
    drawn = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    assert drawn.stderr == b""
    assert (b"GPU 3" if node else b"no fabric domain") in drawn.stdout
