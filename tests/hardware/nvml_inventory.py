"""What NVML's binding says of a GPU's identity and MIG slices, in the shape of our `Device`."""

import itertools

import pynvml
from binding import Handle, constant_name, field, get, pci_address
from report import Json

AFFINITY_WORDS = 64
DISTANCES = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PATH_CLASS_PIX",
    pynvml.NVML_TOPOLOGY_SINGLE: "PATH_CLASS_PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PATH_CLASS_PIX",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PATH_CLASS_PHB",
    pynvml.NVML_TOPOLOGY_NODE: "PATH_CLASS_NODE",
    pynvml.NVML_TOPOLOGY_SYSTEM: "PATH_CLASS_SYS",
}


def linux_list(words: list[int] | None) -> str:
    bits = sum(word << 64 * position for position, word in enumerate(words or []))
    members = [bit for bit in range(bits.bit_length()) if bits >> bit & 1]
    runs = itertools.groupby(enumerate(members), lambda pair: pair[1] - pair[0])
    spans = ([member for _, member in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def describe(gpu: Handle, all_gpus: list[Handle]) -> Json:
    pci, memory = get("PciInfo", gpu), get("MemoryInfo", gpu, pynvml.nvmlMemory_v2)
    architecture = constant_name("NVML_DEVICE_ARCH_", get("Architecture", gpu)) or "UNKNOWN"
    ecc_mode = field(gpu, "ECC_CURRENT")
    own_node = get("NumaNodeId", gpu)
    is_mig = (get("MigMode", gpu) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    near_memory = get("MemoryAffinity", gpu, AFFINITY_WORDS, pynvml.NVML_AFFINITY_SCOPE_NODE)
    return {
        "status": "DEVICE_STATUS_OK",
        "vendor": "VENDOR_NVIDIA",
        "uuid": get("UUID", gpu),
        "pciAddress": pci_address(pci),
        "pciDeviceId": pci and pci.pciDeviceId >> 16,
        "model": get("Name", gpu),
        "architecture": None if architecture == "UNKNOWN" else architecture.lower(),
        "serial": get("Serial", gpu),
        "vbiosVersion": get("VbiosVersion", gpu),
        "eccEnabled": None if ecc_mode is None else bool(ecc_mode),
        "nvmlIndex": get("Index", gpu),
        "minor": get("MinorNumber", gpu),
        "moduleId": get("ModuleId", gpu),
        "driverVersion": pynvml.nvmlSystemGetDriverVersion(),
        "memoryTotalBytes": memory and memory.total,
        "cpuAffinity": linux_list(get("CpuAffinity", gpu, AFFINITY_WORDS)),
        "numaAffinity": linux_list(near_memory),
        "gpuNumaNode": None if own_node in (-1, 0xFFFFFFFF) else own_node,
        "pcie": {
            "link": {
                "width": get("CurrPcieLinkWidth", gpu) or None,
                "maxGeneration": get("MaxPcieLinkGeneration", gpu) or None,
                "maxWidth": get("MaxPcieLinkWidth", gpu) or None,
            }
        },
        "pcieDistances": [distance(gpu, other) for other in all_gpus],
        "partitionMode": "MIG" if is_mig else None,
        "partitions": slices(gpu) if is_mig else [],
    }


def distance(gpu: Handle, other: Handle) -> str | None:
    if gpu is other:
        return "PATH_CLASS_SAME_DEVICE"
    return DISTANCES.get(get("TopologyCommonAncestor", gpu, other))


def slices(gpu: Handle) -> list[Json]:
    places = range(get("MaxMigDeviceCount", gpu) or 0)
    handles = filter(None, (get("MigDeviceHandleByIndex", gpu, place) for place in places))
    return [describe_slice(index, handle) for index, handle in enumerate(handles)]


def describe_slice(index: int, handle: Handle) -> Json:
    attributes = get("Attributes", handle)
    return {
        "index": index,
        "uuid": get("UUID", handle),
        "profile": (get("Name", handle) or "").partition("MIG ")[2],
        "memoryBytes": attributes and attributes.memorySizeMB << 20,
        "computeUnits": attributes and attributes.multiprocessorCount,
        "gpuInstanceId": get("GpuInstanceId", handle),
        "computeInstanceId": get("ComputeInstanceId", handle),
    }
