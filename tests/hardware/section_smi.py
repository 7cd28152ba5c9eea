"""What we serve against what nvidia-smi prints."""

import smi
from agent import Agent
from report import Json, NotRunError, Section, flatten

MIB = 1 << 20
# Our field, and nvidia-smi's.
QUERIED = {
    "nvmlIndex": "index",
    "model": "name",
    "serial": "serial",
    "driverVersion": "driver_version",
    "pcie.link.width": "pcie.link.width.current",
    "pcie.link.maxWidth": "pcie.link.width.max",
    "pcie.link.maxGeneration": "pcie.link.gen.max",
}
# Our reading, then nvidia-smi's, its unit in ours, and how far an idle GPU's may wander.
READINGS = {
    "utilization.gpuPercent": ("utilization.gpu", 1, 10),
    "utilization.memoryPercent": ("utilization.memory", 1, 10),
    "memory.totalBytes": ("memory.total", MIB, MIB),
    "memory.reservedBytes": ("memory.reserved", MIB, MIB),
    "memory.usedBytes": ("memory.used", MIB, 32 * MIB),
    "power.drawWatts": ("power.draw", 1, 15),
    "power.limitWatts": ("enforced.power.limit", 1, 0.01),
    "temperatures.gpuCelsius": ("temperature.gpu", 1, 2),
    "temperatures.memoryCelsius": ("temperature.memory", 1, 2),
    "clocks.computeMhz": ("clocks.sm", 1, 100),
    "clocks.memoryMhz": ("clocks.mem", 1, 100),
    "ecc.corrected": ("ecc.errors.corrected.volatile.total", 1, 0),
    "ecc.uncorrected": ("ecc.errors.uncorrected.volatile.total", 1, 0),
}


def run(section: Section, agent: Agent) -> None:
    for part in (check_query, check_readings, check_xml, check_matrix, check_links):
        try:
            part(section, agent)
        except NotRunError as reason:
            if str(reason) not in section.not_run:
                section.not_run.append(str(reason))


def saved(section: Section, name: str, *arguments: str) -> str:
    text = smi.run(*arguments)
    (section.out / f"nvidia-smi-{name}").write_text(text)
    return text


def check_query(section: Section, agent: Agent) -> None:
    gpus = agent.gpus()
    rows = smi.query([*QUERIED.values(), "pci.bus_id", "pci.device_id", "compute_cap"])
    section.save("nvidia-smi-query", rows)
    section.equal("UUIDs", sorted(gpu["uuid"] for gpu in gpus), sorted(rows))
    for gpu in gpus:
        name, ours, row = f"GPU {gpu['index']}", flatten(gpu), rows[gpu["uuid"]]
        for key, column in QUERIED.items():
            section.equal(f"{name} {column}", ours.get(key), row[column])
        section.equal(f"{name} bus id", gpu["pciAddress"].zfill(16).upper(), row["pci.bus_id"])
        device_id = row["pci.device_id"] and int(row["pci.device_id"], 16) >> 16
        section.equal(f"{name} device id", gpu.get("pciDeviceId"), device_id)
        if "cuda" in gpu:
            section.equal(f"{name} chip", gpu["cuda"]["computeCapability"], row["compute_cap"])


def check_readings(section: Section, agent: Agent) -> None:
    columns = [column for column, _, _ in READINGS.values()]
    before, samples, after = smi.query(columns), agent.telemetry(), smi.query(columns)
    for uuid in before:
        ours = flatten(samples[uuid])
        for key, (column, unit, slack) in READINGS.items():
            figures = [smi.number(side[uuid][column]) for side in (before, after)]
            theirs = [figure and figure * unit for figure in figures]
            section.between(f"GPU {ours['index']} {column}", ours.get(key), theirs, slack)


def check_xml(section: Section, agent: Agent) -> None:
    elements = smi.parse_xml(saved(section, "q.xml", "-q", "-x"))
    for gpu in agent.gpus():
        name, element = f"GPU {gpu['index']}", elements[gpu["uuid"]]
        nvlink = gpu.get("fabric", {}).get("nvlink", {})
        state = nvlink.get("state", "").removeprefix("REGISTRATION_STATE_").replace("_", " ")
        ours = {
            "product_architecture": gpu["architecture"],
            "minor_number": gpu.get("minor"),
            ".//gpu_module_id": gpu.get("moduleId"),
            ".//module_id": gpu.get("moduleId"),
            "fabric/state": state,
            "fabric/cliqueId": nvlink.get("cliqueId"),
            "fabric/clusterUuid": nvlink.get("clusterUuid"),
        }
        # Tags come and go between releases, so one that is missing is no difference.
        for tag, value in ours.items():
            if (text := element.findtext(tag)) is not None:
                section.equal(f"{name} {tag}", first_word(value), first_word(text))
        slices = len(element.findall("mig_devices/mig_device"))
        section.equal(f"{name} MIG slices", len(gpu["partitions"]), slices)


def first_word(value: object) -> str | None:
    """nvidia-smi's `Ada Lovelace` is our `ada`, and its zero UUID is our absent one."""
    text = smi.known(None if value is None else str(value))
    is_zero_uuid = text == "00000000-0000-0000-0000-000000000000"
    return text.lower().split()[0] if text and not is_zero_uuid else None


def check_matrix(section: Section, agent: Agent) -> None:
    rows, ours = smi.parse_matrix(saved(section, "topo.txt", "topo", "-m")), agent.matrix()
    gpus = agent.gpus()
    for gpu in gpus:
        index, row = gpu["index"], rows[smi_name(gpu)]
        cells = {smi_name(other): ours["matrix"][index][other["index"]] for other in gpus}
        cells |= dict(zip(ours["nics"], ours["gpuNic"][index], strict=True))
        cells["CPU Affinity"] = ours["cpuAffinity"][index]
        cells["NUMA Affinity"] = ours["numaAffinity"][index]
        if "GPU NUMA ID" in row:
            cells["GPU NUMA ID"] = gpu.get("gpuNumaNode")
        theirs = {column: smi.known(cell) for column, cell in row.items()}
        # nvidia-smi counts the links of a row's own GPU. A pair has only as many as both ends have.
        for other in map(smi_name, gpus):
            theirs[other] = min(row[other], rows[other][smi_name(gpu)], key=link_count)
        section.same_fields(f"GPU {index} to", cells, theirs)


def link_count(cell: str) -> int:
    return int(cell.removeprefix("NV")) if cell.startswith("NV") else 0


def smi_name(gpu: Json) -> str:
    return f"GPU{gpu['nvmlIndex']}"


def check_links(section: Section, agent: Agent) -> None:
    rates = smi.parse_links(saved(section, "nvlink.txt", "nvlink", "-s"))
    for gpu in agent.gpus():
        name, theirs = f"GPU {gpu['index']}", rates.get(gpu["uuid"], {})
        up = [link for link in gpu["links"] if link["state"] == "LINK_STATE_UP"]
        section.equal(f"{name} active links", [link["index"] for link in up], sorted(theirs))
        for link in up:
            rate = [theirs.get(link["index"], 0) * 1e9]
            ours = link.get("signallingBytesPerSecond")
            section.between(f"{name} link {link['index']} rate", ours, rate, 1e6)
