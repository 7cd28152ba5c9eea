"""The Slurm prolog, against real agents. `scontrol` is a script that records its arguments."""

import json
import signal

import pytest
from deploy_programs import addresses, attempt, run
from standins import NvidiaNode
from waiting import until

UNCHECKED = "job 7 starts unchecked"


@pytest.fixture
def prolog(binaries, repository, tmp_path):
    """Gives the reason that the node was drained for, or None if the job may start."""
    scontrol, record, settings = (tmp_path / name for name in ("scontrol", "record", "settings"))
    scontrol.write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" >{record}\n")
    scontrol.chmod(0o755)

    def call(address, gpus, *lines, warns="", **variables):
        settings.write_text("\n".join([f"TOPOCTL_NODES={address}", *lines]))
        record.unlink(missing_ok=True)
        env = {"PATH": f"{tmp_path}:{binaries}", "GPUTOPO_PROLOG_SETTINGS": str(settings)}
        env |= {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7", **variables}
        env |= {"SLURM_JOB_GPUS": gpus} if gpus else {}
        done = attempt(repository / "deploy/slurm/prolog", env=env)
        assert (warns in done.stderr) if warns else not done.stderr
        if done.returncode == 0:
            assert not done.stdout and not record.exists()
            return None
        [reason] = done.stdout.splitlines()
        drained = ["update", "NodeName=n1", "State=DRAIN", f"Reason={reason}"]
        assert record.read_text().splitlines() == drained
        return reason

    return call


@pytest.fixture
def faulty(simulate):
    """An agent whose GPU 3 has a link down."""
    return addresses(simulate("hgx-h100=1", "--fault", "hgx-h100-1:nvlink-down:3"))["hgx-h100-1"]


@pytest.fixture
def partitioned(binaries, spawn, tmp_path):
    """An agent with two AMD GPUs, of two partitions each."""
    for number in range(4):
        node = tmp_path / f"sys/class/kfd/kfd/topology/nodes/{number}"
        node.mkdir(parents=True)
        location = (1 + number // 2) << 8 | number % 2
        (node / "properties").write_text(
            f"simd_count 152\nlocation_id {location}\nunique_id {1 + number // 2}\n"
        )
    address = f"unix:{tmp_path}/topod.sock"
    agent = spawn([binaries / "topod", "--listen", address, "--sysfs-root", tmp_path / "sys"])
    until(lambda: attempt(binaries / "topoctl", "ping", "--nodes", address).returncode == 0)
    return agent, address


def test_only_the_jobs_gpus_count(prolog, faulty):
    assert prolog(faulty, "0,1,2") is None
    assert prolog(faulty, None) is None
    assert "nvlink-down gpu3" in prolog(faulty, "2,3")
    assert "nvlink-down gpu3" in prolog(faulty, "0", "GPUTOPO_GPUS=all")


def test_uuids_outrank_positions(binaries, prolog, faulty):
    listing = json.loads(run(binaries / "topoctl", "devices", "--nodes", faulty, "-o", "json"))
    uuids = [gpu["uuid"] for gpu in listing["nodes"][0]["devices"]]
    assert prolog(faulty, "3", CUDA_VISIBLE_DEVICES=uuids[0]) is None
    assert "gpu3" in prolog(faulty, "0", CUDA_VISIBLE_DEVICES=uuids[3])


def test_a_gpu_that_only_slurm_knows_drains(prolog, faulty):
    assert "no GPU matches" in prolog(faulty, "8")


def test_a_partitions_position_is_not_taken_for_a_gpus(prolog, partitioned):
    assert prolog(partitioned[1], "3") is None


def test_an_agent_that_cannot_vouch_drains(binaries, prolog, partitioned):
    agent, address = partitioned
    agent.send_signal(signal.SIGUSR1)
    until(lambda: attempt(binaries / "topoctl", "check", "--nodes", address).returncode == 3)
    assert "stale" in prolog(address, "0", "GPUTOPO_ATTEMPTS=1")

    # Taking the GPUs back needs a moment, which further attempts bridge.
    agent.send_signal(signal.SIGUSR2)
    assert prolog(address, "0") is None


def test_a_driver_that_opens_slowly_is_waited_for(binaries, prolog, spawn, tmp_path):
    node = NvidiaNode(binaries, tmp_path / "node", [{}], init_milliseconds=5000)
    address = f"unix:{tmp_path}/topod.sock"
    spawn([binaries / "topod", "--listen", address], env=node.environment)
    until(lambda: attempt(binaries / "topoctl", "ping", "--nodes", address).returncode == 0)
    assert prolog(address, "0", "GPUTOPO_ATTEMPTS=1") is None


def test_a_missing_agent_drains_only_on_request(prolog, tmp_path):
    address, once = f"unix:{tmp_path}/absent.sock", "GPUTOPO_ATTEMPTS=1"
    assert prolog(address, "0", once, warns=UNCHECKED) is None
    assert "unreachable" in prolog(address, "0", once, "GPUTOPO_NO_AGENT=drain")


def test_a_frozen_agent_does_not_hold_the_job(prolog, partitioned):
    agent, address = partitioned
    agent.send_signal(signal.SIGSTOP)
    assert (
        prolog(address, "0", "GPUTOPO_ATTEMPTS=1", "TOPOCTL_TIMEOUT=200ms", warns=UNCHECKED) is None
    )


@pytest.mark.parametrize(
    "mistake",
    [
        "TOPOCTL_TIMEOUT=5",
        "TOPOCTL_TIMEOUT = 5s",
        'TOPOCTL_TIMEOUT="5s',
        "TOPOCTL_TIMEOUT=$UNSET",
        "TOPOCTL_BASELINE=/nonexistent",
        "TOPOCTL_TLS_CERT=alone.crt",
        "GPUTOPO_ATTEMPTS=three",
        "GPUTOPO_GPUS=jobs",
        "GPUTOPO_NO_AGENT=Run",
    ],
)
def test_a_mistyped_setting_drains_no_healthy_node_and_hides_no_fault(prolog, faulty, mistake):
    assert prolog(faulty, "0", mistake, warns="settings: ") is None
    assert "nvlink-down gpu3" in prolog(faulty, "3", mistake, warns="settings: ")


def test_a_condition_that_is_false_is_no_mistake(prolog, tmp_path):
    lines = ("GPUTOPO_ATTEMPTS=1", "GPUTOPO_NO_AGENT=drain", "[ -r absent.env ] && . absent.env")
    assert "unreachable" in prolog(f"unix:{tmp_path}/absent.sock", "0", *lines)


def test_settings_saved_on_windows_are_read(prolog, faulty):
    assert "nvlink-down gpu3" in prolog(f"{faulty}\r", "0", "GPUTOPO_GPUS=all\r", "\r")


def test_a_mistyped_address_does_not_drain(prolog):
    lines = ("GPUTOPO_ATTEMPTS=1", "GPUTOPO_NO_AGENT=drain")
    assert prolog("'n[1'", "0", *lines, warns=UNCHECKED) is None
