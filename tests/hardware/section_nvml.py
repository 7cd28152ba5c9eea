"""Every field of a GPU against NVIDIA's Python binding of NVML."""

import binding
import nvml_fabric
import nvml_inventory
import nvml_links
import nvml_telemetry
from agent import Agent
from report import Json, Section

# Other sections check the first two; the rest is the agent's own bookkeeping.
NOT_FROM_NVML = ("cuda", "gpc", "index", "problems", "recentErrors", "lastingErrors")
# The limit is compared with the other readings.
NOT_FROM_NVML += ("powerLimitWatts",)
IDLE_LINKS = ("LINK_STATE_DOWN", "LINK_STATE_NOT_FITTED")


def run(section: Section, agent: Agent) -> None:
    node, gpus = agent.node(), agent.gpus()
    with binding.devices() as handles:
        by_address = sorted(handles, key=lambda uuid: address_of(handles[uuid]))
        section.equal("GPUs in PCI order", [gpu["uuid"] for gpu in gpus], by_address)
        in_order = [handles[uuid] for uuid in by_address]
        for gpu in gpus:
            if gpu["uuid"] in handles:
                gpu["pcieDistances"] = [gpu["pcieDistances"][other["index"]] for other in gpus]
                compare(section, gpu, node, handles[gpu["uuid"]], in_order)
        nvml_telemetry.check(section, agent, handles)


def address_of(handle: binding.Handle) -> str:
    return binding.pci_address(binding.get("PciInfo", handle)) or ""


def compare(
    section: Section, gpu: Json, node: Json, handle: binding.Handle, handles: list[binding.Handle]
) -> None:
    name = f"GPU {gpu['index']}"
    theirs = nvml_inventory.describe(handle, handles) | {
        "links": [nvml_links.describe(handle, link) for link in nvml_links.working(handle)],
        "c2c": nvml_links.c2c(handle),
        "fabric": nvml_fabric.fabric(handle),
        "rackPosition": nvml_fabric.rack_position(handle),
    }
    section.save(f"nvml-gpu{gpu['index']}", theirs)
    if (count := binding.field(handle, "NVLINK_LINK_COUNT")) is not None:
        section.equal(f"{name} link count", len(gpu["links"]), count)

    # A GPU changes its PCIe generation as it idles, so any from the first to the best may be seen.
    generation = gpu.get("pcie", {}).get("link", {}).pop("generation", None)
    now = binding.get("CurrPcieLinkGeneration", handle) or None
    bounds = [now] if generation == now else [now and 1, theirs["pcie"]["link"]["maxGeneration"]]
    section.between(f"{name} PCIe generation", generation, bounds, 0)
    section.same_fields(name, comparable(gpu, node), theirs)


def comparable(gpu: Json, node: Json) -> Json:
    """Our device, less what NVML has no view of."""
    ours = {key: value for key, value in gpu.items() if key not in NOT_FROM_NVML}
    # The bridges above the GPU come from sysfs. The distances that follow from them are compared.
    ours["pcie"] = {"link": gpu.get("pcie", {}).get("link")}
    ours["links"] = [
        link | {"farSwitch": None, "farGpu": None, "farPciAddress": far_address(link, node)}
        for link in gpu["links"]
        if link["state"] not in IDLE_LINKS
    ]
    # NVML from 550 on calls one switch several. The comparison with nvidia-smi tells the two apart.
    ours["pcieDistances"] = [each.replace("PXB", "PIX") for each in gpu["pcieDistances"]]
    # NVML counts only the C2C links that work. How many there should be is our own inference.
    ours.get("c2c", {}).pop("links", None)
    fabric = ours.get("fabric", {})
    fabric.pop("stateSinceUptimeMs", None)
    health = fabric.get("nvlink", {}).get("health", {})
    if health.get("misconfiguration", "") not in ("", "none"):
        health["misconfiguration"] = "a fault"
    return ours


def far_address(link: Json, node: Json) -> str:
    if "farSwitch" in link:
        return node["switchPciAddresses"][link["farSwitch"]]
    if "farGpu" in link:
        return node["devices"][link["farGpu"]]["pciAddress"]
    return link["farPciAddress"]
