"""A made-up sysfs tree: two MI300X joined by an XGMI link, in a UALink pod, and an RDMA NIC."""

import struct
from pathlib import Path

ADDRESSES = ("0000:11:00.0", "0000:21:00.0")
LINK_PORT = 1


def write(directory: Path, files: dict[str, object]) -> None:
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # By renaming, so that the agent never reads half a file.
        draft = path.with_name("draft")
        draft.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
        draft.replace(path)


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def gpu_metrics(link_is_up: bool) -> bytes:
    """Version 1.9 of the table, in which each record has a tag of id, type and count."""
    u64, ports = 6, 8
    records = {
        7: [5000 << 16],  # energy
        18: [16],  # XGMI lanes
        19: [32],  # gigabits a lane
        23: [800],  # PCIe megabits a second
        25: [3],  # PCIe replays
        29: [1000] * ports,  # kilobytes read
        30: [2000] * ports,  # kilobytes written
        31: [int(link_is_up or port != LINK_PORT) for port in range(ports)],
    }
    table = struct.pack("<HBBI", 0, 1, 9, len(records))
    for number, values in records.items():
        tag = u64 << 20 | number << 10 | len(values)
        table += struct.pack(f"<{1 + len(values)}Q", tag, *values)
    return table


class AmdNode:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.flags = ("--backend=amd", f"--sysfs-root={root}")
        self.gpus = [root / "devices/pci0000:00" / address for address in ADDRESSES]
        for index in range(len(ADDRESSES)):
            self.add_gpu(index)
        self.port = root / "class/infiniband/mlx5_0/ports/1"
        write(self.port, {"state": "4: ACTIVE", "link_layer": "InfiniBand"})
        write(self.port, {"rate": "400 Gb/sec (4X NDR)"})

    def add_gpu(self, index: int) -> None:
        directory, address = self.gpus[index], ADDRESSES[index]
        files = {
            "uevent": f"DRIVER=amdgpu\nPCI_SLOT_NAME={address}",
            "vendor": "0x1002",
            "device": "0x74a1",
            "class": "0x120000",
            "unique_id": f"{0xA0 + index:016x}",
            "current_link_speed": "32.0 GT/s PCIe",
            "max_link_speed": "32.0 GT/s PCIe",
            "current_link_width": 16,
            "max_link_width": 16,
            "gpu_busy_percent": 75,
            "mem_busy_percent": 20,
            "mem_info_vram_total": 192 << 30,
            "mem_info_vram_used": 48 << 30,
            "gpu_metrics": gpu_metrics(link_is_up=True),
            "ras/umc_err_count": "ue: 0\nce: 2",
            "hwmon/hwmon0/power1_input": 450_000_000,
            "hwmon/hwmon0/power1_cap": 750_000_000,
            "hwmon/hwmon0/freq1_input": 2_100_000_000,
            "hwmon/hwmon0/temp2_label": "junction",
            "hwmon/hwmon0/temp2_input": 61_000,
            "xgmi_port_num": f"{index + 1:02x}:{LINK_PORT:02x} ->  {2 - index:02x}:{LINK_PORT:02x}",
            "ualink/accel_state": "active",
            "ualink/ppod_id": "11111111-2222-4333-8444-555555555555",
            "ualink/vpod_id": 1,
        }
        write(directory, files)
        for member, peer in enumerate(self.gpus, 1):
            link(directory / f"xgmi_hive_info/node{member}", peer)
        link(self.root / f"class/drm/card{index}/device", directory)
        link(self.root / "bus/pci/devices" / address, directory)

    def break_down(self) -> None:
        """GPU 0 gets every fault that these files can show, and the NIC's port goes down."""
        faults = {
            "gpu_metrics": gpu_metrics(link_is_up=False),
            "current_link_width": 8,
            "ras/umc_err_count": "ue: 1\nce: 2",
            "ualink/accel_state": "error",
        }
        write(self.gpus[0], faults)
        write(self.port, {"state": "1: DOWN"})
