//! The machine's `/sys`, `/proc` and `/dev`, made from the scenario when the first process loads us.
//!
//! It has two sockets of one CPU each. Each pair of GPUs shares a PCIe switch, and slots from 4 on
//! are on the second socket.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::scenario::{self, Gpu, Scenario};

const BRIDGE_CLASS: u32 = 0x06_0400;
const GPU_CLASS: u32 = 0x03_0200;
/// A Broadcom switch port, as device and vendor.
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
    if let Some(root) = root().filter(|root| root.exists() && !root.join("sys").exists()) {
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
            lanes: 16,
        }
    }

    fn address(&self) -> String {
        format!("0000:{:02x}:{:02x}.0", self.bus, self.device)
    }

    fn config(&self) -> [u8; 64] {
        let mut config = [0; 64];
        config[..4].copy_from_slice(&self.pci_id.to_le_bytes());
        config[8..12].copy_from_slice(&(self.class << 8).to_le_bytes());
        if self.class == BRIDGE_CLASS {
            config[0x0e] = 1;
            config[0x18] = self.bus as u8;
            config[0x19..0x1b].copy_from_slice(&self.buses_below.map(|bus| bus as u8));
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

    fn line(&self, path: &str, text: impl std::fmt::Display) {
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
            self.add_device_file(&format!("nvidia{}", scenario::minor(slot)));
            if scenario.shows_pci_bus {
                self.add_gpu(slot, gpu);
            }
        }
    }

    fn add_device_file(&self, name: &str) {
        // Our own hooks would refuse to create a denied GPU's file under its name.
        self.write("dev/new", "");
        let dev = self.root.join("dev");
        let anyone = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        fs::set_permissions(dev.join("new"), anyone).unwrap();
        fs::rename(dev.join("new"), dev.join(name)).unwrap();
    }

    fn add_cpus(&self) {
        for list in ["cpu/online", "cpu/possible", "node/online", "node/possible"] {
            self.line(&format!("sys/devices/system/{list}"), "0-1");
        }
        for number in 0..2 {
            let mask = format!("{:08x}", 1 << number);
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
            self.line(
                &format!("sys/devices/system/node/node{number}/cpumap"),
                &mask,
            );
            self.line(
                &format!("sys/devices/system/node/node{number}/cpulist"),
                number,
            );
        }
    }

    fn add_gpu(&self, slot: u32, gpu: &Gpu) {
        let bus = scenario::bus(slot);
        let root_bus = scenario::bus(slot & !1) - 3;
        let last_bus = scenario::bus(slot | 1);
        let chain = [
            Function::bridge(root_bus, 0, [root_bus + 1, last_bus]),
            Function::bridge(root_bus + 1, 0, [root_bus + 2, last_bus]),
            Function::bridge(root_bus + 2, slot & 1, [bus, bus]),
            Function {
                bus,
                device: 0,
                pci_id: scenario::GPU_PCI_ID,
                class: GPU_CLASS,
                buses_below: [0, 0],
                lanes: gpu.pcie_width,
            },
        ];
        let mut directory = format!("sys/devices/pci0000:{root_bus:02x}");
        for function in &chain {
            directory = format!("{directory}/{}", function.address());
            self.add_function(&directory, function, (slot / 4).min(1));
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
            ("local_cpus", format!("{:08x}", 1 << socket)),
            ("current_link_speed", "32.0 GT/s PCIe".into()),
            ("max_link_speed", "32.0 GT/s PCIe".into()),
            ("current_link_width", function.lanes.to_string()),
            ("max_link_width", "16".into()),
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
