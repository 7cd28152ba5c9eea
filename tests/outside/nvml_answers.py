"""Prints, as JSON, what the NVML on the library path answers to the calls that show faults."""

import ctypes
import json
from collections.abc import Callable

import pynvml

Handle = pynvml.c_nvmlDevice_t

# A healthy link, the one that scenarios kill, the last one, and one that does not exist.
LINKS = (0, 3, 17, 20)
GPU_CALLS = [
    "Architecture",
    "CudaComputeCapability",
    "CurrPcieLinkWidth",
    "MigMode",
    "MinorNumber",
    "Name",
    "UUID",
]
LINK_CALLS = ["NvLinkRemoteDeviceType", "NvLinkState", "NvLinkVersion"]
GPU_FIELDS = [
    "C2C_LINK_COUNT",
    "NVLINK_LINK_COUNT",
    "NVLINK_SPEED_MBPS_COMMON",
    "NVSWITCH_CONNECTED_LINK_COUNT",
]
LINK_FIELDS = [
    "C2C_LINK_GET_MAX_BW",
    "C2C_LINK_GET_STATUS",
    "NVLINK_ERROR_DL_REPLAY",
    "NVLINK_GET_SPEED",
    "NVLINK_GET_STATE",
    "NVLINK_REMOTE_NVLINK_ID",
    "NVLINK_THROUGHPUT_DATA_TX",
]


def answer(call: Callable[..., object], *arguments: object) -> object:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        return f"error {error.value}"


def field(gpu: Handle, name: str, scope: int) -> object:
    [value] = pynvml.nvmlDeviceGetFieldValues(
        gpu, [(getattr(pynvml, f"NVML_FI_DEV_{name}"), scope)]
    )
    if value.nvmlReturn:
        return f"error {value.nvmlReturn}"
    return "some total" if "THROUGHPUT" in name else value.value.uiVal


def far_bus(gpu: Handle, link: int) -> int:
    return pynvml.nvmlDeviceGetNvLinkRemotePciInfo(gpu, link).bus


def fabric_state(gpu: Handle) -> int:
    info = pynvml.c_nvmlGpuFabricInfo_t()
    pynvml.nvmlDeviceGetGpuFabricInfo(gpu, ctypes.byref(info))
    return info.state


def answers_of(gpu: Handle) -> dict[str, object]:
    answers = {name: answer(getattr(pynvml, f"nvmlDeviceGet{name}"), gpu) for name in GPU_CALLS}
    answers |= {name: answer(field, gpu, name, 0) for name in GPU_FIELDS}
    answers["fabric"] = answer(fabric_state, gpu)
    for link in LINKS:
        for name in LINK_CALLS:
            answers[f"{name} {link}"] = answer(getattr(pynvml, f"nvmlDeviceGet{name}"), gpu, link)
        answers |= {f"{name} {link}": answer(field, gpu, name, link) for name in LINK_FIELDS}
        answers[f"far bus {link}"] = answer(far_bus, gpu, link)
    return answers


def main() -> None:
    pynvml.nvmlInit()
    answers = {"driver": pynvml.nvmlSystemGetDriverVersion()}
    for index in range(pynvml.nvmlDeviceGetCount()):
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        answers |= {f"GPU {index} {key}": value for key, value in answers_of(gpu).items()}
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
