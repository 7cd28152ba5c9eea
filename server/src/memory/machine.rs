//! Whether a record is about this machine. A disk image takes the record along to its clones, and a
//! virtual machine can be resized, and neither must start out with GPUs that seem to be missing.

use std::path::Path;
use std::time::Duration;

use gputopo_proto::v1::{Device, DeviceStatus, Host, Node, SourceState};

use super::record::{Hardware, MachineTraits};

/// Links train, and a subnet manager activates their ports, within this time of a boot.
const BOOT_TIME: Duration = Duration::from_secs(300);

/// What the kernel and the firmware say of this machine when the agent starts.
#[derive(Default)]
pub struct Machine {
    /// Empty when unknown.
    pub boot_id: String,
    /// How long it had been up.
    pub uptime: Option<Duration>,
    pub traits: MachineTraits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recognition {
    Same,
    Other,
    /// The same machine, with all its GPUs replaced.
    Refitted,
    /// No GPU answers, and nothing speaks against it. GPUs that answer later may still do so.
    ProbablySame,
    Undecided,
}

/// A file that is missing or closed to us reads as unknown.
fn read_line(path: &Path) -> String {
    std::fs::read_to_string(path)
        .unwrap_or_default()
        .trim()
        .into()
}

/// Empty when unknown.
pub fn read_boot_id(proc_root: &Path) -> String {
    read_line(&proc_root.join("sys/kernel/random/boot_id"))
}

pub(super) fn are_known_to_differ(before: &str, now: &str) -> bool {
    !before.is_empty() && !now.is_empty() && before != now
}

impl Machine {
    pub fn read(sysfs_root: &Path, proc_root: &Path, hostname: &str) -> Self {
        let uptime = read_line(&proc_root.join("uptime"));
        let seconds = uptime
            .split('.')
            .next()
            .and_then(|seconds| seconds.parse().ok());
        Self {
            boot_id: read_boot_id(proc_root),
            uptime: seconds.map(Duration::from_secs),
            traits: MachineTraits {
                hostname: hostname.into(),
                product: read_line(&sysfs_root.join("class/dmi/id/product_name")),
                firmware_uuid: read_line(&sysfs_root.join("class/dmi/id/product_uuid")),
                cpus: String::new(),
            },
        }
    }

    pub fn has_rebooted_since(&self, boot_id: &str) -> bool {
        are_known_to_differ(boot_id, &self.boot_id)
    }

    pub fn is_booting_at(&self, agent_uptime_ms: u64) -> bool {
        let since_start = Duration::from_millis(agent_uptime_ms);
        self.uptime
            .is_some_and(|uptime| uptime.saturating_add(since_start) < BOOT_TIME)
    }

    pub fn traits_with(&self, node: &Node) -> MachineTraits {
        let sockets = node.host.iter().flat_map(|host| &host.sockets);
        let cpus: Vec<&str> = sockets.map(|socket| socket.cpus.as_str()).collect();
        MachineTraits {
            cpus: cpus.join(";"),
            ..self.traits.clone()
        }
    }

    pub fn recognise(&self, before: &Hardware, node: &Node) -> Recognition {
        if before.gpus.is_empty() && before.nics.is_empty() {
            return Recognition::Same;
        }
        let now = self.traits_with(node);
        if are_known_to_differ(&before.traits.product, &now.product)
            || are_known_to_differ(&before.traits.firmware_uuid, &now.firmware_uuid)
        {
            return Recognition::Other;
        }
        let answering: Vec<&Device> = node
            .devices
            .iter()
            .filter(|gpu| gpu.status() == DeviceStatus::Ok)
            .collect();
        let is_still_listing = node
            .sources
            .iter()
            .any(|source| source.state() == SourceState::Starting);
        let knows_one = answering
            .iter()
            .any(|gpu| before.gpus.iter().any(|old| old.uuid == gpu.uuid));
        let may_be_resized = node.host.as_ref().is_some_and(Host::virtual_machine)
            && self.has_rebooted_since(&before.boot_id);
        let cpus_differ = are_known_to_differ(&before.traits.cpus, &now.cpus);

        if knows_one && !may_be_resized {
            Recognition::Same
        } else if is_still_listing {
            Recognition::Undecided
        } else if knows_one {
            // Guests get a power of two of GPUs, so any other number is a fault.
            let has_other_size =
                answering.len() != before.gpus.len() && answering.len().is_power_of_two();
            if cpus_differ || has_other_size {
                Recognition::Other
            } else {
                Recognition::Same
            }
        } else if !answering.is_empty() && is_same_chassis(before, &now, node) {
            Recognition::Refitted
        } else if !answering.is_empty() || cpus_differ || before.traits.hostname != now.hostname {
            Recognition::Other
        } else {
            Recognition::ProbablySame
        }
    }
}

/// A guest's ids follow it from host to host, so only a real machine's count.
fn is_same_chassis(before: &Hardware, now: &MachineTraits, node: &Node) -> bool {
    let is_guest = node.host.as_ref().is_some_and(Host::virtual_machine);
    let has_same_uuid =
        !now.firmware_uuid.is_empty() && now.firmware_uuid == before.traits.firmware_uuid;
    let mut guids = node
        .nics
        .iter()
        .map(|nic| &nic.guid)
        .filter(|guid| !guid.is_empty());
    let knows_a_nic = guids.any(|guid| before.nics.iter().any(|old| old.guid == *guid));
    !is_guest && (has_same_uuid || knows_a_nic)
}
