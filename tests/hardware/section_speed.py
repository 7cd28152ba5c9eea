"""Our time to draw the matrix beside nvidia-smi's, and the memory that the agent holds."""

import re
import statistics
import subprocess
import time
from pathlib import Path

import smi
from agent import Agent
from report import Section

RUNS = 9
LEAST_SPEEDUP = 10
MOST_MIB = 48


def median_ms(command: list[str]) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(RUNS))


def resident_mib(agent_pid: int) -> dict[str, float]:
    """Of the agent and its collectors, by command line. Shared pages count in each."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            status, words = (process / "status").read_text(), (process / "cmdline").read_bytes()
        except OSError:
            continue
        resident = re.search(r"VmRSS:\s+(\d+)", status)
        if resident and re.search(rf"^P?Pid:\s+{agent_pid}$", status, re.MULTILINE):
            role = b" ".join(words.split(b"\0")[1:3]).decode()
            found[f"{process.name} {role}"] = round(int(resident[1]) / 1024, 1)
    return found


def run(section: Section, agent: Agent) -> None:
    # Sampling touches every path of the collectors, and gives the one-shots time to exit.
    agent.telemetry()
    memory = resident_mib(agent.pid)
    total = sum(memory.values())
    section.save("memory-mib", memory)
    section.notes.append(f"resident MiB: {memory}")
    claim = f"agent and collectors hold {total:.1f} MiB; the target is under {MOST_MIB}"
    section.holds(claim, 0 < total < MOST_MIB)

    # A first run shows that it works. The agent keeps the GPUs awake, which favours nvidia-smi.
    smi.run("topo", "-m")
    ours, theirs = median_ms(agent.command("matrix")), median_ms(["nvidia-smi", "topo", "-m"])
    section.save("matrix-median-ms", {"topoctl": ours, "nvidia-smi": theirs})
    section.notes.append(f"topoctl matrix {ours:.1f} ms, nvidia-smi topo -m {theirs:.1f} ms")
    claim = f"topoctl matrix is {theirs / ours:.1f}x as fast; the target is {LEAST_SPEEDUP}x"
    section.holds(claim, theirs >= ours * LEAST_SPEEDUP)
