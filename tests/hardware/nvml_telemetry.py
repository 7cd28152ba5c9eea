"""Our readings against those that NVML's binding takes before and after them."""

import time

import nvml_links
import pynvml
from agent import Agent
from binding import Handle, field, get
from report import Json, Section, flatten

Readings = dict[str, float | None]

# How far an idle GPU's reading may wander, by the end of its name. Counters and sizes get none.
SLACK = {
    "Percent": 10,
    "usedBytes": 32 << 20,
    "drawWatts": 15,
    "Celsius": 2,
    "Mhz": 100,
    "BytesPerSecond": 100e6,
}
# By bit of NVML's mask.
REASONS = [
    *("IDLE", "APPLICATION_CLOCKS", "POWER_CAP", "HARDWARE_SLOWDOWN", "SYNC_BOOST", "THERMAL"),
    *("HARDWARE_THERMAL", "POWER_BRAKE", "DISPLAY_CLOCKS", "BOARD_LIMIT", "RELIABILITY"),
]
NOT_READINGS = ("index", "uuid", "status", "ageMs", "throttle", "links", "problems")


def scaled(value: int | None, factor: float) -> float | None:
    return None if value is None else value * factor


def read(gpu: Handle) -> Readings:
    def ecc(kind: int) -> int | None:
        return get("TotalEccErrors", gpu, kind, pynvml.NVML_VOLATILE_ECC)

    busy, memory = get("UtilizationRates", gpu), get("MemoryInfo", gpu, pynvml.nvmlMemory_v2)
    celsius = get("TemperatureV", gpu, pynvml.NVML_TEMPERATURE_GPU)
    readings = {
        "utilization.gpuPercent": busy and busy.gpu,
        "utilization.memoryPercent": busy and busy.memory,
        "memory.usedBytes": memory and memory.used,
        "memory.totalBytes": memory and memory.total,
        "memory.reservedBytes": memory and memory.reserved,
        "power.drawWatts": scaled(get("PowerUsage", gpu), 1e-3),
        "power.limitWatts": (limit := get("EnforcedPowerLimit", gpu)) and limit / 1000,
        "power.energy.millijoules": get("TotalEnergyConsumption", gpu),
        "temperatures.gpuCelsius": celsius or get("Temperature", gpu, pynvml.NVML_TEMPERATURE_GPU),
        "temperatures.memoryCelsius": field(gpu, "MEMORY_TEMP") or None,
        "clocks.computeMhz": get("ClockInfo", gpu, pynvml.NVML_CLOCK_SM),
        "clocks.memoryMhz": get("ClockInfo", gpu, pynvml.NVML_CLOCK_MEM),
        "ecc.corrected": ecc(pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "ecc.uncorrected": ecc(pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "pcie.errors.replays": get("PcieReplayCounter", gpu),
        "pcie.rates.txBytesPerSecond": pcie_rate(gpu, "TX"),
        "pcie.rates.rxBytesPerSecond": pcie_rate(gpu, "RX"),
        "throttle": get("CurrentClocksEventReasons", gpu),
        "seconds": time.monotonic(),
    }
    for link in nvml_links.working(gpu):
        readings |= {f"link{link}.{key}": value for key, value in read_link(gpu, link).items()}
    return readings


def pcie_rate(gpu: Handle, direction: str) -> float | None:
    """The driver's own measurement if it has one, being independent of the totals that we use."""
    kibibytes = get("PcieThroughput", gpu, getattr(pynvml, f"NVML_PCIE_UTIL_{direction}_BYTES"))
    if kibibytes is not None:
        return kibibytes * 1024
    name = f"PCIE_COUNT_{direction}_BYTES"
    before, started = field(gpu, name), time.monotonic()
    time.sleep(0.02)
    after, seconds = field(gpu, name), time.monotonic() - started
    return None if None in (before, after) else (after - before) % 2**32 / seconds


def read_link(gpu: Handle, link: int) -> Readings:
    if get("Architecture", gpu) >= pynvml.NVML_DEVICE_ARCH_BLACKWELL:
        traffic, unit = ("COUNT_XMIT_BYTES", "COUNT_RCV_BYTES"), 1
        errors = ("COUNT_LINK_RECOVERY_EVENTS", "COUNT_RCV_ERRORS")
    else:
        traffic, unit = ("THROUGHPUT_DATA_TX", "THROUGHPUT_DATA_RX"), 1024
        errors = ("ERROR_DL_RECOVERY", "ERROR_DL_CRC")
    return {
        "traffic.txBytes": scaled(field(gpu, f"NVLINK_{traffic[0]}", link), unit),
        "traffic.rxBytes": scaled(field(gpu, f"NVLINK_{traffic[1]}", link), unit),
        "errors.replays": field(gpu, "NVLINK_ERROR_DL_REPLAY", link),
        "errors.recoveries": field(gpu, f"NVLINK_{errors[0]}", link),
        "errors.corruptions": field(gpu, f"NVLINK_{errors[1]}", link),
    }


def check(section: Section, agent: Agent, gpus: dict[str, Handle]) -> None:
    before = {uuid: read(gpu) for uuid, gpu in gpus.items()}
    ours = agent.telemetry()
    after = {uuid: read(gpu) for uuid, gpu in gpus.items()}
    section.save("telemetry", {"nvml_before": before, "ours": ours, "nvml_after": after})
    for uuid in gpus:
        compare(section, ours[uuid], before[uuid], after[uuid])


def compare(section: Section, sample: Json, before: Readings, after: Readings) -> None:
    name = f"GPU {sample['index']}"
    section.equal(f"{name} failed readings", sample.get("problems", []), [])
    masks = [side.pop("throttle") for side in (before, after)]
    theirs = [None if mask is None else reasons(mask) for mask in masks]
    throttle = sample["throttle"].get("reasons", []) if "throttle" in sample else None
    section.holds(f"{name} throttle: ours {throttle}, theirs {theirs}", throttle in theirs)

    seconds = after.pop("seconds") - before.pop("seconds")
    ours = flatten({key: value for key, value in sample.items() if key not in NOT_READINGS})
    for link in sample.get("links", []):
        ours |= flatten(link | {"index": None}, f"link{link['index']}")
    # For links NVML has totals only, which give the mean rate over a longer time than ours covers.
    rates = {
        f"{key.replace('traffic', 'rates')}PerSecond": (after[key] - total) / seconds
        for key, total in before.items()
        if ".traffic." in key and None not in (total, after.get(key))
    }
    for key in ours | before | rates:
        slack = next((slack for end, slack in SLACK.items() if key.endswith(end)), 0)
        values = [before.get(key), after.get(key), rates.get(key)]
        if key.endswith("PerSecond"):
            slack += max(value or 0 for value in values) / 4
        section.between(f"{name} {key}", ours.get(key), values, slack)


def reasons(mask: int) -> list[str]:
    return [f"THROTTLE_REASON_{name}" for bit, name in enumerate(REASONS) if mask >> bit & 1]
