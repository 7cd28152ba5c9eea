"""systemd's own tools accept the unit, and the agent does what the unit expects of it."""

import os
import re
import signal
import socket

import pytest
from deploy_namespace import Namespace
from deploy_programs import attempt, run

UNIT = "deploy/systemd/topod.service"


def settings(repository, key):
    return re.findall(rf"^{key}=(.*)$", (repository / UNIT).read_text(), re.MULTILINE)


def test_verify_has_nothing_to_say(binaries, repository, tmp_path):
    unit = tmp_path / "topod.service"
    unit.write_text((repository / UNIT).read_text().replace("/usr/bin/", f"{binaries}/"))
    # It exits 0 after a misspelt setting, so its output counts too.
    done = attempt("systemd-analyze", "verify", "--man=no", unit)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_exposure_is_low(repository):
    report = run("systemd-analyze", "security", "--offline=true", repository / UNIT)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.4


def system_calls(group):
    if not group.startswith("@"):
        return {group}
    lines = [line.strip() for line in run("systemd-analyze", "syscall-filter", group).splitlines()]
    names = [line for line in lines[1:] if line and not line.startswith("#")]
    return {call for name in names for call in system_calls(name)}


@pytest.fixture
def manager(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "notify"))
        listener.settimeout(20)
        yield listener


def test_the_units_command_notifies_and_keeps_to_its_filter(
    binaries, repository, spawn, manager, tmp_path
):
    [command], [default] = settings(repository, "ExecStart"), settings(repository, "Environment")
    name, value = default.split("=")
    command = command.replace(f"${{{name}}}", value).replace("/usr/bin", str(binaries))
    command = command.replace("/run/gputopo", str(tmp_path)).replace("/var/lib", str(tmp_path))
    variables = f"{default} NOTIFY_SOCKET={tmp_path}/notify WATCHDOG_USEC=300000 WATCHDOG_PID=$$"
    script = f"echo $$ >{tmp_path}/pid; exec env -i {variables} {command}"
    network, trace = Namespace(spawn), tmp_path / "trace"
    tracer = network.spawn(["strace", "--follow-forks", "-o", trace, "sh", "-c", script])

    assert [manager.recv(99).strip() for _ in range(3)] == [b"READY=1"] + [b"WATCHDOG=1"] * 2
    for address in (f"unix:{tmp_path}/topod.sock", value):
        network.run(binaries / "topoctl", "ping", "--nodes", address)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    assert tracer.wait(10) == 0

    text = trace.read_text()
    assert 'execve("/proc/self/exe"' in text, "no collector was traced"
    [allowed], [families] = (
        settings(repository, key) for key in ("SystemCallFilter", "RestrictAddressFamilies")
    )
    permitted = {call for group in allowed.split() for call in system_calls(group)}
    # For a thread that is killed inside a call, strace prints an error code as the call's number.
    made = re.findall(r"^\d+ +(?!syscall_0xf{13})(\w+)\(", text, re.MULTILINE)
    assert set(made) <= permitted
    assert (tmp_path / "gputopo/state.json").is_file()
    assert set(re.findall(r"socket\((AF_\w+)", text)) <= set(families.split())


def test_the_example_settings_are_real(binaries, repository):
    example = (repository / "deploy/systemd/topod.env").read_text()
    known = set(re.findall(r"TOPOD_\w+", run(binaries / "topod", "--help")))
    assert set() < set(re.findall(r"TOPOD_\w+", example)) <= known
