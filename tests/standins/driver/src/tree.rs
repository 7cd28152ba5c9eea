//! The machine's `/sys`, `/proc` and `/dev`, made from the scenario by the first process to start.
//!
//! It has two sockets of one CPU each. Each pair of GPUs shares a PCIe switch, and slots from 4 on
//! are on the second socket.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::machine;
use crate::scenario::{Gpu, Scenario};

const LAST_SOCKET: u32 = 1;

const BRIDGE_CLASS: u32 = 0x06_0400;
const GPU_CLASS: u32 = 0x03_0200;
/// The device id of a Broadcom switch port, and Broadcom's vendor id.
const BRIDGE_PCI_ID: u32 = 0xc030_1000;

/// The folder that `GPUTOPO_STANDIN_ROOT` names. Without it, no path is redirected.
pub fn root() -> Option<&'static Path> {
    static ROOT: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("GPUTOPO_STANDIN_ROOT").map(PathBuf::from));
    ROOT.as_deref()
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = build_if_missing;

extern "C" fn build_if_missing() {
    if let Some(root) = root()
        && root.exists()
        && !root.join("sys").exists()
    {
        Tree { root }.build(&Scenario::current());
    }
}

struct Tree<'a> {
    root: &'a Path,
}

/// One PCI function.
struct Function {
    bus: u32,
    device: u32,
    pci_id: u32,
    class: u32,
    /// For a bridge, the first and last bus below it.
    buses_below: [u32; 2],
    lanes: u32,
}

impl Function {
    fn bridge(bus: u32, device: u32, buses_below: [u32; 2]) -> Self {
        Self {
            bus,
            device,
            pci_id: BRIDGE_PCI_ID,
            class: BRIDGE_CLASS,
            buses_below,
            lanes: machine::PCIE_LANES,
        }
    }

    fn gpu(bus: u32, lanes: u32) -> Self {
        Self {
            bus,
            device: 0,
            pci_id: machine::GPU_PCI_ID,
            class: GPU_CLASS,
            buses_below: [0, 0],
            lanes,
        }
    }

    fn address(&self) -> String {
        format!("0000:{:02x}:{:02x}.0", self.bus, self.device)
    }

    /// The part of the configuration space that anyone may read.
    fn config(&self) -> [u8; 64] {
        const IDS: usize = 0x00;
        const REVISION_AND_CLASS: usize = 0x08;
        const HEADER_TYPE: usize = 0x0e;
        const OWN_BUS: usize = 0x18;
        const BUSES_BELOW: usize = 0x19;
        const BRIDGE_HEADER: u8 = 1;
        let mut config = [0; 64];
        config[IDS..][..4].copy_from_slice(&self.pci_id.to_le_bytes());
        config[REVISION_AND_CLASS..][..4].copy_from_slice(&(self.class << 8).to_le_bytes());
        if self.class == BRIDGE_CLASS {
            config[HEADER_TYPE] = BRIDGE_HEADER;
            config[OWN_BUS] = self.bus as u8;
            config[BUSES_BELOW..][..2].copy_from_slice(&self.buses_below.map(|bus| bus as u8));
        }
        config
    }
}

impl Tree<'_> {
    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn line(&self, path: &str, text: impl Display) {
        self.write(path, format!("{text}\n"));
    }

    /// Both paths start at the root. The link is relative, as in sysfs.
    fn link(&self, path: &str, target: &str) {
        let link = self.root.join(path);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        if !link.is_symlink() {
            let up_to_sys = "../".repeat(path.matches('/').count() - 1);
            symlink(up_to_sys + target.trim_start_matches("sys/"), link).unwrap();
        }
    }

    fn build(&self, scenario: &Scenario) {
        self.line("proc/modules", "nvidia 1 0 - Live 0x0");
        self.line(
            "proc/driver/nvidia/params",
            "ModifyDeviceFiles: 0\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438",
        );
        self.line("sys/module/nvidia/initstate", "live");
        self.add_device_file("nvidiactl");
        self.add_cpus();
        for (slot, gpu) in scenario.gpus_by_slot() {
            self.add_device_file(&format!("nvidia{}", machine::minor(slot)));
            if scenario.shows_pci_bus {
                self.add_gpu(slot, gpu);
            }
        }
    }

    fn add_device_file(&self, name: &str) {
        // Our own hooks would refuse to create a denied GPU's file under its name.
        self.write("dev/new", "");
        let dev = self.root.join("dev");
        let anyone = Permissions::from_mode(0o666);
        fs::set_permissions(dev.join("new"), anyone).unwrap();
        fs::rename(dev.join("new"), dev.join(name)).unwrap();
    }

    fn add_cpus(&self) {
        for list in ["cpu/online", "cpu/possible", "node/online", "node/possible"] {
            self.line(&format!("sys/devices/system/{list}"), "0-1");
        }
        for number in 0..=LAST_SOCKET {
            self.add_socket(number);
        }
    }

    /// A socket, its one CPU and its NUMA node all have the same number.
    fn add_socket(&self, number: u32) {
        let mask = cpu_mask(number);
        let topology = format!("sys/devices/system/cpu/cpu{number}/topology");
        for file in [
            "core_cpus",
            "thread_siblings",
            "package_cpus",
            "core_siblings",
        ] {
            self.line(&format!("{topology}/{file}"), &mask);
        }
        for file in ["physical_package_id", "thread_siblings_list", "core_id"] {
            self.line(&format!("{topology}/{file}"), number);
        }
        let node = format!("sys/devices/system/node/node{number}");
        self.line(&format!("{node}/cpumap"), &mask);
        self.line(&format!("{node}/cpulist"), number);
    }

    fn add_gpu(&self, slot: u32, gpu: &Gpu) {
        let place_in_pair = slot % 2;
        let first_of_pair = slot - place_in_pair;
        let bus = machine::bus(slot);
        let last_bus = machine::bus(first_of_pair + 1);
        // The three buses before the pair's hold the root port and the switch's two levels.
        let root_bus = machine::bus(first_of_pair) - 3;
        let upstream_bus = root_bus + 1;
        let downstream_bus = root_bus + 2;
        let chain = [
            Function::bridge(root_bus, 0, [upstream_bus, last_bus]),
            Function::bridge(upstream_bus, 0, [downstream_bus, last_bus]),
            Function::bridge(downstream_bus, place_in_pair, [bus, bus]),
            Function::gpu(bus, gpu.pcie_width),
        ];
        let socket = machine::socket(slot).min(LAST_SOCKET);
        let mut directory = format!("sys/devices/pci0000:{root_bus:02x}");
        for function in &chain {
            directory = format!("{directory}/{}", function.address());
            self.add_function(&directory, function, socket);
        }
        self.link(&format!("{directory}/driver"), "sys/bus/pci/drivers/nvidia");
    }

    fn add_function(&self, directory: &str, function: &Function, socket: u32) {
        let files = [
            ("vendor", format!("{:#06x}", function.pci_id & 0xffff)),
            ("device", format!("{:#06x}", function.pci_id >> 16)),
            ("class", format!("{:#08x}", function.class)),
            ("numa_node", socket.to_string()),
            ("local_cpulist", socket.to_string()),
            ("local_cpus", cpu_mask(socket)),
            ("current_link_speed", "32.0 GT/s PCIe".into()),
            ("max_link_speed", "32.0 GT/s PCIe".into()),
            ("current_link_width", function.lanes.to_string()),
            ("max_link_width", machine::PCIE_LANES.to_string()),
        ];
        for (name, text) in files {
            self.line(&format!("{directory}/{name}"), text);
        }
        self.write(&format!("{directory}/config"), function.config());
        self.link(
            &format!("sys/bus/pci/devices/{}", function.address()),
            directory,
        );
    }
}

fn cpu_mask(cpu: u32) -> String {
    format!("{:08x}", 1 << cpu)
}
