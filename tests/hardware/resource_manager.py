"""Reads the driver's SM table by ioctl, sharing no code with the agent.

As a program it prints the answer for one PCI address as JSON, having first given up root.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import struct
import sys
from pathlib import Path

from report import Json, NotRunError

CARD_INFO, REGISTER_FD = 0xC90046C8, 0xC00446C9
RM_ALLOC, RM_CONTROL = 0xC020462B, 0xC020462A
CLIENT, DEVICE, SUBDEVICE = 0x41, 0x80, 0x2080
GPU_GET_ID_INFO_V2, GR_GET_GLOBAL_SM_ORDER = 0x205, 0x2080121B
CARD_BYTES, CARDS, SM_ENTRIES = 72, 32, 512
# The 16-bit members of an entry. Older drivers have only the first six or seven.
MEMBERS = (
    *("gpcId", "localTpcId", "localSmId", "globalTpcId", "virtualGpcId", "migratableTpcId"),
    *("ugpuId", "physicalCpcId", "virtualTpcId"),
)
NOBODY = 65534
DEV = Path(os.environ.get("TOPOD_DEV_ROOT", "/dev"))


def request(file: int, number: int, words: tuple[int, ...], data: bytes) -> tuple[int, int, bytes]:
    """RM_ALLOC and RM_CONTROL share a layout. Gives the status, the third word and the data."""
    buffer = ctypes.create_string_buffer(data, len(data))
    pointer = ctypes.addressof(buffer) if data else 0
    block = bytearray(struct.pack("<4IQII", *words, pointer, len(data), 0))
    fcntl.ioctl(file, number, block)
    third, status = struct.unpack("<8xI16xI", block)
    return status, third, buffer.raw


def allocate(control: int, client: int, parent: int, kind: int, data: bytes = b"") -> int:
    status, handle, _ = request(control, RM_ALLOC, (client, parent, 0, kind), data)
    if status != 0:
        raise NotRunError(f"the driver refused class {kind:#x} with status {status:#x}")
    return handle


def find_card(control: int, address: str) -> tuple[int, int]:
    """The GPU's id and minor number."""
    cards = bytearray(CARD_BYTES * CARDS)
    fcntl.ioctl(control, CARD_INFO, cards)
    for valid, domain, bus, slot, gpu_id, minor in struct.iter_unpack("<B3xIBB6xI36xI12x", cards):
        if valid and address.startswith(f"{domain:04x}:{bus:02x}:{slot:02x}."):
            return gpu_id, minor
    raise NotRunError(f"the driver lists no card at {address}")


def open_subdevice(control: int, address: str, files: contextlib.ExitStack) -> tuple[int, int]:
    """The handles of a new client and of the GPU under it. Closing the files frees them."""
    client = allocate(control, 0, 0, CLIENT)
    gpu_id, minor = find_card(control, address)
    # The driver hands out a device only to a process that holds its node open.
    node = files.enter_context((DEV / f"nvidia{minor}").open("r+b", buffering=0))
    fcntl.ioctl(node, REGISTER_FD, bytearray(struct.pack("<i", control)))
    words = (client, client, GPU_GET_ID_INFO_V2, 0)
    status, _, ids = request(control, RM_CONTROL, words, struct.pack("<I28x", gpu_id))
    if status != 0:
        raise NotRunError(f"the driver refused the GPU's ids with status {status:#x}")
    instance, sub_instance = struct.unpack_from("<II", ids, 8)
    device = allocate(control, client, client, DEVICE, struct.pack("<II48x", instance, client))
    return client, allocate(control, client, device, SUBDEVICE, struct.pack("<I", sub_instance))


def sm_order(address: str) -> Json:
    """The status for each known size of the table, and the reply that was accepted, if any."""
    answer: Json = {"uid": os.geteuid(), "status_by_size": {}}
    try:
        with (DEV / "nvidiactl").open("r+b", buffering=0) as file, contextlib.ExitStack() as files:
            words = (*open_subdevice(file.fileno(), address, files), GR_GET_GLOBAL_SM_ORDER, 0)
            for entry_bytes in (18, 14, 12):
                size = SM_ENTRIES * entry_bytes + 24
                status, _, reply = request(file.fileno(), RM_CONTROL, words, bytes(size))
                answer["status_by_size"][str(size)] = status
                if status == 0:
                    answer |= decode(reply, entry_bytes)
    except (OSError, NotRunError) as error:
        answer["error"] = str(error)
    return answer


def decode(reply: bytes, entry_bytes: int) -> Json:
    sm_count, tpc_count = struct.unpack_from("<HH", reply, SM_ENTRIES * entry_bytes)
    entries = struct.iter_unpack(f"<{entry_bytes // 2}H", reply[: sm_count * entry_bytes])
    sms = [dict(zip(MEMBERS, entry, strict=False)) for entry in entries]
    return {"size": len(reply), "reply_hex": reply.hex(), "tpc_count": tpc_count, "sms": sms}


if __name__ == "__main__":
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    print(json.dumps(sm_order(sys.argv[1])))
