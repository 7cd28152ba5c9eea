"""Prints what starting NVML and CUDA costs. It is a program, because each starts once a process."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path

import binding
import nvml_telemetry
import pynvml
from libcuda import Cuda
from report import Json


def resident_kib(pid: int | str = "self") -> int:
    match = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) if match else 0


def measure(action: Callable[[], object]) -> Json:
    before, started = resident_kib(), time.perf_counter()
    action()
    milliseconds = round((time.perf_counter() - started) * 1000, 1)
    return {"ms": milliseconds, "rss_kib_before": before, "rss_kib_after": resident_kib()}


if __name__ == "__main__":
    costs = {"nvmlInit": measure(pynvml.nvmlInit)}
    with binding.devices() as gpus:
        # The binding's PCIe readings block for 20 ms each, which this includes.
        first = next(iter(gpus.values()))
        costs["one GPU's sample"] = measure(lambda: nvml_telemetry.read(first))
    costs["cuInit"] = measure(Cuda)
    print(json.dumps(costs))
