"""What NVML's binding says of a GPU's NVLinks and C2C links, in the shape of our messages."""

import pynvml
from binding import Handle, field, get, pci_address
from report import Json

# By compute capability: NVLink's generation, the two codes that drivers give it (NVML's and the
# kernel's), and a link's nominal rate in MB/s. Any other code must come out as unknown.
GENERATIONS = {
    (6, 0): ("V1_0", (1,), 20_000),
    (7, 0): ("V2_0", (2,), 25_000),
    (7, 5): ("V2_2", (3, 4), 25_000),
    (8, 0): ("V3_0", (4, 5), 25_000),
    (8, 6): ("V3_1", (5, 6), 14_062),
    (9, 0): ("V4_0", (6, 7), 25_000),
    (10, 0): ("V5_0", (7, 8), 50_000),
    (10, 3): ("V5_0", (7, 8), 50_000),
}
FAR_ENDS = {
    pynvml.NVML_NVLINK_DEVICE_TYPE_GPU: "FAR_END_GPU",
    pynvml.NVML_NVLINK_DEVICE_TYPE_IBMNPU: "FAR_END_CPU",
    pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH: "FAR_END_SWITCH",
}


def state(gpu: Handle, link: int) -> str | None:
    """None unless the link is up or asleep."""
    code = field(gpu, "NVLINK_GET_STATE", link)
    code = get("NvLinkState", gpu, link) if code is None else code
    return {1: "LINK_STATE_UP", 2: "LINK_STATE_SLEEPING"}.get(code)


def working(gpu: Handle) -> list[int]:
    return [link for link in range(pynvml.NVML_NVLINK_MAX_LINKS) if state(gpu, link)]


def describe(gpu: Handle, link: int) -> Json:
    code = get("NvLinkVersion", gpu, link)
    chip = get("CudaComputeCapability", gpu)
    version, codes, nominal = GENERATIONS.get(chip, (None, (), None))
    speed = field(gpu, "NVLINK_GET_SPEED", link) or field(gpu, "NVLINK_SPEED_MBPS_COMMON")
    far_pci = get("NvLinkRemotePciInfo", gpu, link)
    far_address = pci_address(far_pci)
    hidden = "FAR_END_SWITCH" if far_pci and not far_address else None
    return {
        "index": link,
        "kind": "LINK_KIND_NVLINK",
        "uncounted": False,
        "state": state(gpu, link),
        "rawVersion": code,
        "version": f"NVLINK_VERSION_{version}" if code in codes else None,
        "nominalBytesPerSecond": nominal * 10**6 if code in codes else None,
        "signallingBytesPerSecond": speed * 10**6 if speed else None,
        "farEnd": FAR_ENDS.get(get("NvLinkRemoteDeviceType", gpu, link), hidden),
        "farPciAddress": far_address,
        "farLink": far_address and field(gpu, "NVLINK_REMOTE_NVLINK_ID", link),
    }


def c2c(gpu: Handle) -> Json | None:
    # Driver 535 has no call for the mode.
    mode = get("C2cModeInfoV", gpu)
    count = field(gpu, "C2C_LINK_COUNT")
    if not (mode.isC2cEnabled if mode else count) or count is None:
        return None
    up = [link for link in range(count) if field(gpu, "C2C_LINK_GET_STATUS", link) == 1]
    speed = field(gpu, "C2C_LINK_GET_MAX_BW", up[0]) if up else None
    return {"linksUp": len(up), "linkBytesPerSecond": speed and speed * 10**6}
