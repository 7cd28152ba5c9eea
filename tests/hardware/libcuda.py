"""CUDA's driver API, through ctypes."""

import ctypes
import uuid
from ctypes import byref

from report import NotRunError


class CudaError(NotRunError):
    pass


class Cuda:
    def __init__(self) -> None:
        try:
            self.library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise NotRunError(str(error)) from error
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: object) -> None:
        if not hasattr(self.library, name):
            raise CudaError(f"libcuda has no {name}")
        if code := getattr(self.library, name)(*arguments):
            raise CudaError(f"{name} gave error {code}")

    def integer(self, name: str, *arguments: object) -> int:
        value = ctypes.c_int()
        self.call(name, byref(value), *arguments)
        return value.value

    def attribute(self, number: int, device: int) -> int | None:
        try:
            return self.integer("cuDeviceGetAttribute", number, device)
        except CudaError:
            return None

    def devices(self) -> dict[str, int]:
        """Devices by UUID, in CUDA's order."""
        ordinals = range(self.integer("cuDeviceGetCount"))
        handles = [self.integer("cuDeviceGet", ordinal) for ordinal in ordinals]
        return {self.uuid(device): device for device in handles}

    def uuid(self, device: int) -> str:
        raw = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid_v2", raw, device)
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"
