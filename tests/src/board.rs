//! The host of an HGX board: a PCI tree that fits the stand-in's GPUs, a NIC beside each, and a kernel.

use std::fs::File;
use std::io::Write;

use crate::agent::{Machine, h100s};

const GPUS: u32 = 8;
pub const NO_GID: &str = "0000:0000:0000:0000:0000:0000:0000:0000";
const LINK_LOCAL_GID: &str = "fe80:0000:0000:0000:0200:00ff:fe00:0001";
const IPV4_GID: &str = "0000:0000:0000:0000:0000:ffff:c000:0201";

/// The stand-in's own numbering.
fn bus(slot: u32) -> u32 {
    0x1a + 0x10 * slot
}

pub fn gpu_address(slot: u32) -> String {
    format!("0000:{:02x}:00.0", bus(slot))
}

fn switch_directory(slot: u32) -> String {
    let root = bus(slot) - 5;
    format!(
        "sys/devices/pci0000:{root:02x}/0000:{root:02x}:01.0/0000:{:02x}:00.0",
        root + 1
    )
}

pub fn gpu_directory(slot: u32) -> String {
    format!(
        "{}/0000:{:02x}:00.0/{}",
        switch_directory(slot),
        bus(slot) - 3,
        gpu_address(slot)
    )
}

fn nic_address(slot: u32) -> String {
    format!("0000:{:02x}:00.0", bus(slot) + 1)
}

pub fn nic_directory(slot: u32) -> String {
    format!(
        "{}/0000:{:02x}:01.0/{}",
        switch_directory(slot),
        bus(slot) - 3,
        nic_address(slot)
    )
}

/// A file of the port of the NIC beside a GPU.
pub fn port_file(slot: u32, name: &str) -> String {
    format!("sys/class/infiniband/mlx5_{slot}/ports/1/{name}")
}

/// The kernel's line for an Xid, without its header.
pub fn xid_line(slot: u32, code: u32, description: &str) -> String {
    format!(
        "NVRM: Xid (PCI:0000:{:02x}:00): {code}, {description}",
        bus(slot)
    )
}

impl Machine {
    /// Eight H100s, each with a RoCE NIC of 400 Gb/s, on a machine that has been up for ten days.
    pub fn board() -> Self {
        let machine = Self::nvidia(&h100s(GPUS as usize));
        for slot in 0..GPUS {
            machine.add_gpu(slot);
            machine.add_nic(slot);
        }
        machine.boot("first", 864_000);
        machine
    }

    fn add_function(&self, directory: &str, address: &str, slot: u32) {
        self.write(&format!("{directory}/numa_node"), (slot / 4).to_string());
        for name in ["current_link_width", "max_link_width"] {
            self.write(&format!("{directory}/{name}"), "16");
        }
        self.link(&format!("sys/bus/pci/devices/{address}"), directory);
    }

    pub fn add_gpu(&self, slot: u32) {
        let directory = gpu_directory(slot);
        self.write(&format!("{directory}/class"), "0x030200");
        self.write(&format!("{directory}/vendor"), "0x10de");
        self.add_function(&directory, &gpu_address(slot), slot);
    }

    pub fn remove_gpu(&self, slot: u32) {
        self.remove(&format!("sys/bus/pci/devices/{}", gpu_address(slot)));
    }

    fn add_nic(&self, slot: u32) {
        for (name, text) in [
            ("state", "4: ACTIVE"),
            ("rate", "400 Gb/sec (4X NDR)"),
            ("link_layer", "Ethernet"),
            ("gids/0", LINK_LOCAL_GID),
            ("gids/1", LINK_LOCAL_GID),
            ("gids/2", IPV4_GID),
            ("gids/3", IPV4_GID),
            ("gids/4", NO_GID),
            ("counters/link_downed", "0"),
            ("counters/symbol_error", "0"),
        ] {
            self.write(&port_file(slot, name), text);
        }
        self.add_function(&nic_directory(slot), &nic_address(slot), slot);
        self.link(
            &format!("sys/class/infiniband/mlx5_{slot}/device"),
            nic_directory(slot),
        );
    }

    /// Starts a boot with this id and an empty log. An agent notices when it next starts.
    pub fn boot(&self, id: &str, uptime_seconds: u64) {
        self.write("dev/sys/kernel/random/boot_id", id);
        self.write("dev/uptime", format!("{uptime_seconds}.00 0.00"));
        self.write("dev/kmsg", "");
    }

    /// Adds a message of the kernel's, which it logs at this moment.
    pub fn log(&self, message: &str) {
        self.log_all([message.to_owned()]);
    }

    pub fn log_all(&self, messages: impl IntoIterator<Item = String>) {
        self.append_to_log(KERNEL_WARNING, u64::MAX, messages);
    }

    /// The same, for a message that was logged at this time since the boot.
    pub fn log_at(&self, seconds: u64, message: &str) {
        self.append_to_log(KERNEL_WARNING, seconds * 1_000_000, [message.to_owned()]);
    }

    /// Adds a message as the kernel does for a program that writes to its log.
    pub fn log_as_user(&self, message: &str) {
        self.append_to_log(USER_WARNING, u64::MAX, [message.to_owned()]);
    }

    fn append_to_log(
        &self,
        priority: u32,
        time_us: u64,
        messages: impl IntoIterator<Item = String>,
    ) {
        let mut file = File::options()
            .append(true)
            .open(self.path("dev/kmsg"))
            .unwrap();
        // No line is shorter than a byte, so the file's length is a number that no line has yet.
        let first_sequence = file.metadata().unwrap().len();
        let mut text = String::new();
        for (message, sequence) in messages.into_iter().zip(first_sequence..) {
            text += &format!("{priority},{sequence},{time_us},-;{message}\n");
        }
        file.write_all(text.as_bytes()).unwrap();
    }
}

const KERNEL_WARNING: u32 = 4;
const USER_WARNING: u32 = 12;
