//! Pod membership, from the kernel's `ualink` directory. libamd_smi reads the same files, but cuts
//! the member list at 32 and does not know the kernel's current words.

use std::path::PathBuf;

use gputopo_proto::v1::{AcceleratorState, AddressMode, Fabric, UalinkFabric, UalinkType};
use gputopo_shared::ids::pci_address::PciAddress;
use uuid::Uuid;

use super::gpu::Gpu;
use crate::sources::notes::Notes;
use crate::sources::sysfs;
use crate::sources::units::MEGABIT;

/// What the kernel shows for a number that has not been set.
const UNSET: u32 = u32::MAX;
/// What it shows for a pod that has not been set.
const UNSET_PODS: [Uuid; 3] = [Uuid::nil(), Uuid::max(), Uuid::from_bytes([0x99; 16])];

/// `None` for a GPU that has no UALink.
pub fn read(gpu: &Gpu, notes: &mut Notes) -> Option<Fabric> {
    let directory = gpu.file("ualink");
    if !directory.is_dir() {
        return None;
    }
    let mut files = Files { directory, notes };
    let ualink = UalinkFabric {
        accelerator_id: files.number("accel_id"),
        bytes_per_second: files
            .nonzero("bandwidth")
            .map(|megabits| u64::from(megabits) * MEGABIT),
        latency_ns: files.nonzero("latency"),
        ppod_size: files.nonzero("ppod_size"),
        vpod_id: files.nonzero("vpod_id"),
        vpod_size: files.nonzero("vpod_size"),
        ifoe_pci_address: ifoe_function(gpu)
            .map(|address| address.to_string())
            .unwrap_or_default(),
        ppod_id: files.parsed("ppod_id", parse_pod_id),
        vpod_active_accelerators: files.parsed("vpod_active_accels", parse_members),
        local_accelerators: files.parsed("local_accels", parse_members),
        link_type: files.parsed("link_type", parse_link_type).into(),
        address_mode: files.parsed("addr_mode", parse_address_mode).into(),
        state: files.parsed("accel_state", parse_state).into(),
        // Only libamd_smi gives this.
        version: None,
    };
    Some(Fabric {
        ualink: Some(ualink),
        ..Fabric::default()
    })
}

/// Reads the files of one GPU's `ualink` directory.
struct Files<'a> {
    directory: PathBuf,
    notes: &'a mut Notes,
}

impl Files<'_> {
    fn number(&mut self, name: &str) -> Option<u32> {
        let number = self.notes.value(self.directory.join(name))?;
        (number != UNSET).then_some(number)
    }

    fn nonzero(&mut self, name: &str) -> Option<u32> {
        self.number(name).filter(|number| *number != 0)
    }

    /// A file that is absent or malformed gives the default value.
    fn parsed<T: Default>(&mut self, name: &str, parse: fn(&str) -> Option<T>) -> T {
        let value = self.notes.parsed(self.directory.join(name), parse);
        value.unwrap_or_default()
    }
}

/// The function of the GPU's own PCI device that the `ifoe` driver holds.
fn ifoe_function(gpu: &Gpu) -> Option<PciAddress> {
    let functions = sysfs::names(&gpu.sysfs_root.join("bus/pci/drivers/ifoe"));
    functions
        .iter()
        .filter_map(|name| name.parse().ok())
        .find(|function| gpu.address.same_device(*function))
}

/// The id is empty for a pod that has not been set.
fn parse_pod_id(text: &str) -> Option<String> {
    let pod: Uuid = text.parse().ok()?;
    if UNSET_PODS.contains(&pod) {
        return Some(String::new());
    }
    Some(pod.to_string())
}

fn parse_members(text: &str) -> Option<Vec<u32>> {
    let ids = text.split_whitespace().map(|id| id.parse().ok());
    let mut members: Vec<u32> = ids.collect::<Option<_>>()?;
    members.retain(|id| *id != UNSET);
    Some(members)
}

fn parse_link_type(text: &str) -> Option<UalinkType> {
    match text {
        "UALoE" => Some(UalinkType::Ualoe),
        "UALink" => Some(UalinkType::Ualink),
        _ => None,
    }
}

fn parse_address_mode(text: &str) -> Option<AddressMode> {
    match text.trim_start_matches("source-") {
        "aliasing" => Some(AddressMode::SourceAliasing),
        "identification" => Some(AddressMode::SourceIdentification),
        _ => None,
    }
}

/// The kernel's words are the names of our states, in lower case.
fn parse_state(text: &str) -> Option<AcceleratorState> {
    AcceleratorState::from_str_name(&format!("ACCELERATOR_STATE_{}", text.to_uppercase()))
}
