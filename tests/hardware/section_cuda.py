"""All 16 CUDA properties against libcuda."""

import ctypes

from agent import Agent
from libcuda import Cuda
from report import Json, Section

# Values of CUdevice_attribute.
MAJOR, MINOR = 75, 76
NUMBERS = {
    "maxThreadsPerBlock": 1,
    "warpSize": 10,
    "multiprocessorCount": 16,
    "memoryClockKhz": 36,
    "memoryBusWidthBits": 37,
    "l2CacheBytes": 38,
}
FLAGS = {
    "eccEnabled": 32,
    "unifiedAddressing": 41,
    "managedMemory": 83,
    "cooperativeLaunch": 95,
    "memoryPools": 115,
    "gpuDirectRdma": 116,
    "clusterLaunch": 120,
}


def properties(cuda: Cuda, device: int) -> Json:
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    cuda.call("cuDeviceGetName", name, len(name), device)
    cuda.call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
    flags = {key: cuda.attribute(number, device) for key, number in FLAGS.items()}
    return {
        "name": name.value.decode(),
        "computeCapability": f"{cuda.attribute(MAJOR, device)}.{cuda.attribute(MINOR, device)}",
        "totalMemoryBytes": memory.value,
        **{key: cuda.attribute(number, device) for key, number in NUMBERS.items()},
        **{key: bool(flag) for key, flag in flags.items() if flag is not None},
    }


def run(section: Section, agent: Agent) -> None:
    cuda = Cuda()
    theirs = {
        uuid: {"ordinal": ordinal, **properties(cuda, device)}
        for ordinal, (uuid, device) in enumerate(cuda.devices().items())
    }
    section.save("cuda", theirs)
    for gpu in agent.gpus():
        name = f"GPU {gpu['index']}"
        if gpu["partitionMode"] == "MIG":
            section.equal(f"{name} CUDA properties under MIG", gpu.get("cuda"), None)
        elif gpu["uuid"] in theirs:
            section.same_fields(name, gpu.get("cuda"), theirs[gpu["uuid"]])
        else:
            section.not_run.append(f"{name}: CUDA lists no device with its UUID")
