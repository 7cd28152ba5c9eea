"""What NVML's binding says of a GPU's fabric and rack, in the shape of our messages."""

import uuid

import pynvml
from binding import Handle, constant_name, fabric_info, filled
from report import Json

FLAGS = {
    "bandwidthDegraded": "DEGRADED_BW",
    "routeRecovery": "ROUTE_RECOVERY",
    "routeUnhealthy": "ROUTE_UNHEALTHY",
    "accessTimeoutRecovery": "ACCESS_TIMEOUT_RECOVERY",
}


def fabric(gpu: Handle) -> Json | None:
    info = fabric_info(gpu)
    if info is None or info.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return None
    state = constant_name("NVML_GPU_FABRIC_STATE_", info.state)
    status = info.status if state == "COMPLETED" else None
    raw = bytes(info.clusterUuid)
    cluster = str(uuid.UUID(bytes=raw)) if status == 0 and any(raw) else None
    mask = getattr(info, "healthMask", None)
    return {
        "domainId": cluster and f"{cluster}.{info.cliqueId}",
        "nvlink": {
            "state": f"REGISTRATION_STATE_{state}",
            "statusCode": status,
            "clusterUuid": cluster,
            "cliqueId": info.cliqueId if status == 0 else None,
            "health": None if mask is None else health(mask, getattr(info, "healthSummary", 0)),
        },
    }


def health(mask: int, summary: int) -> Json:
    def bits(name: str) -> int:
        shift = getattr(pynvml, f"NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_{name}")
        return mask >> shift & getattr(pynvml, f"NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_{name}")

    verdict = constant_name("NVML_GPU_FABRIC_HEALTH_SUMMARY_", summary or None)
    return {key: {1: True, 2: False}.get(bits(name)) for key, name in FLAGS.items()} | {
        "rawMask": mask,
        "summary": verdict and f"HEALTH_SUMMARY_{verdict}",
        # The wording of a fault is our own.
        "misconfiguration": {0: None, 1: "none"}.get(bits("INCORRECT_CONFIGURATION"), "a fault"),
    }


def rack_position(gpu: Handle) -> Json | None:
    info = filled("PlatformInfo", gpu, pynvml.c_nvmlPlatformInfo_v2_t(), pynvml.nvmlPlatformInfo_v2)
    if info is None:
        return None
    # The binding hands out these one-byte numbers as text.
    members = {"slot": "slotNumber", "tray": "trayIndex", "host": "hostId"}
    numbers = {key: bytes(info)[getattr(type(info), name).offset] for key, name in members.items()}
    known = {key: number for key, number in numbers.items() if number != 0xFF}
    serial = info.chassisSerialNumber
    return {"chassisSerial": serial, **known} if serial or numbers["slot"] else None
