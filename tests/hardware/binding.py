"""Calls through NVIDIA's Python binding of NVML, in which a refusal gives None."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import pynvml
from report import NotRunError

Handle = Any
# The member of nvmlValue_t that each value type names.
MEMBERS = ["dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal"]


@contextlib.contextmanager
def devices() -> Iterator[dict[str, Handle]]:
    """Handles by UUID, in NVML's order."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NotRunError(f"nvmlInit: {error}") from error
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        yield {pynvml.nvmlDeviceGetUUID(handle): handle for handle in handles}
    finally:
        pynvml.nvmlShutdown()


def attempt(function: Callable[..., Any], *arguments: object) -> Any:  # noqa: ANN401
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


def get(name: str, *arguments: object) -> Any:  # noqa: ANN401
    return attempt(getattr(pynvml, f"nvmlDeviceGet{name}"), *arguments)


def field_reply(gpu: Handle, field_id: int, scope: int = 0) -> tuple[int, int | None]:
    """NVML's return code for one field, and its value."""
    try:
        [reply] = pynvml.nvmlDeviceGetFieldValues(gpu, [(field_id, scope)])
    except pynvml.NVMLError as error:
        return error.value, None
    if reply.nvmlReturn != pynvml.NVML_SUCCESS:
        return reply.nvmlReturn, None
    return reply.nvmlReturn, getattr(reply.value, MEMBERS[reply.valueType])


def field(gpu: Handle, name: str, scope: int = 0) -> int | None:
    return field_reply(gpu, getattr(pynvml, f"NVML_FI_DEV_{name}"), scope)[1]


def filled(name: str, gpu: Handle, record: ctypes.Structure, version: int) -> Any:  # noqa: ANN401
    """Calls a function that fills a versioned record."""
    record.version = version
    function = attempt(pynvml._nvmlGetFunctionPointer, f"nvmlDeviceGet{name}")
    return record if function and function(gpu, ctypes.byref(record)) == 0 else None


def fabric_info(gpu: Handle) -> Any:  # noqa: ANN401
    """The newest fabric record that the driver accepts."""
    newer = filled(
        "GpuFabricInfoV", gpu, pynvml.c_nvmlGpuFabricInfo_v3_t(), pynvml.nvmlGpuFabricInfo_v3
    ) or filled(
        "GpuFabricInfoV", gpu, pynvml.c_nvmlGpuFabricInfo_v2_t(), pynvml.nvmlGpuFabricInfo_v2
    )
    oldest = pynvml.c_nvmlGpuFabricInfo_t()
    return newer or (oldest if get("GpuFabricInfo", gpu, ctypes.byref(oldest)) == 0 else None)


def pci_address(info: ctypes.Structure | None) -> str | None:
    """As sysfs spells it. A peer that is hidden from this host has none."""
    if info is None or info.device > 31 or (info.domain, info.bus, info.device) == (0, 0, 0):
        return None
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"


def constant_name(prefix: str, value: int | None) -> str | None:
    """What the binding calls a number, so that no table of ours is copied into the check."""
    names = (name for name, known in vars(pynvml).items() if known == value and value is not None)
    return next((name.removeprefix(prefix) for name in names if name.startswith(prefix)), None)
