"""Finds SMs that share a GPC, without the driver's table: a cluster never leaves one GPC."""

import ctypes
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from libcuda import Cuda

Cluster = frozenset[int]

# Lone TPCs seem to take only small clusters. An odd size keeps the others from merely nesting.
SIZES = (2, 3, 4, 8)
LAUNCHES = 20
# A multiple of every size.
BLOCKS = 2400
DEVICE_SHARED_MEMORY_OPT_IN = 97
FUNCTION_MAX_DYNAMIC_SHARED_MEMORY = 8
LAUNCH_CLUSTER_DIMENSION = 4


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_uint), ("padding", c_uint), ("value", c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


def probe(cuda: Cuda, device: int) -> set[Cluster]:
    """The sets of SMs that ran one cluster."""
    context = c_void_p()
    cuda.call("cuDevicePrimaryCtxRetain", byref(context), device)
    try:
        cuda.call("cuCtxSetCurrent", context)
        return launch_all(cuda, device)
    finally:
        # This frees the module and the buffer too.
        cuda.call("cuDevicePrimaryCtxRelease_v2", device)


def launch_all(cuda: Cuda, device: int) -> set[Cluster]:
    module, kernel, buffer = c_void_p(), c_void_p(), c_uint64()
    cuda.call("cuModuleLoadData", byref(module), Path(__file__).with_suffix(".ptx").read_bytes())
    cuda.call("cuModuleGetFunction", byref(kernel), module, b"record_sm")
    # A block that takes all the shared memory it may has an SM to itself.
    shared_bytes = cuda.integer("cuDeviceGetAttribute", DEVICE_SHARED_MEMORY_OPT_IN, device)
    cuda.call("cuFuncSetAttribute", kernel, FUNCTION_MAX_DYNAMIC_SHARED_MEMORY, shared_bytes)
    sms = (c_uint * BLOCKS)()
    size_bytes = c_size_t(ctypes.sizeof(sms))
    cuda.call("cuMemAlloc_v2", byref(buffer), size_bytes)
    parameters = (c_void_p * 1)(ctypes.addressof(buffer))

    clusters = set()
    for size in SIZES * LAUNCHES:
        shape = LaunchAttribute(LAUNCH_CLUSTER_DIMENSION, 0, (size, 1, 1))
        config = LaunchConfig(
            (BLOCKS, 1, 1), (1, 1, 1), shared_bytes, None, ctypes.pointer(shape), 1
        )
        cuda.call("cuLaunchKernelEx", byref(config), kernel, parameters, None)
        cuda.call("cuCtxSynchronize")
        cuda.call("cuMemcpyDtoH_v2", sms, buffer, size_bytes)
        clusters |= {frozenset(sms[first : first + size]) for first in range(0, BLOCKS, size)}
    return clusters


def merge(clusters: set[Cluster]) -> list[list[int]]:
    """Groups of SMs joined by any chain of clusters. One GPC may come out as several."""
    groups: list[Cluster] = []
    for cluster in clusters:
        joined = cluster.union(*(group for group in groups if group & cluster))
        groups = [group for group in groups if not group & cluster] + [joined]
    return sorted(sorted(group) for group in groups)
