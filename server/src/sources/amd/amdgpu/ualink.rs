//! Pod membership, from the kernel's `ualink` directory. libamd_smi reads the same files, but cuts
//! the member list at 32 and does not know the kernel's current words.

use gputopo_proto::v1::{AcceleratorState, AddressMode, Fabric, UalinkFabric, UalinkType};
use gputopo_shared::ids::pci_address::PciAddress;
use uuid::Uuid;

use super::Gpu;
use crate::sources::notes::Notes;
use crate::sources::sysfs;

const UNSET: u32 = u32::MAX;
const UNSET_POD: Uuid = Uuid::from_bytes([0x99; 16]);

pub fn read(gpu: &Gpu, notes: &mut Notes) -> Option<Fabric> {
    let directory = Some(gpu.directory.join("ualink")).filter(|directory| directory.is_dir())?;
    let file = |name| directory.join(name);
    let mut number = |name| {
        notes
            .value::<u32>(file(name))
            .filter(|number| *number != UNSET)
    };
    let nonzero = |number: &u32| *number != 0;
    let mut ualink = UalinkFabric {
        accelerator_id: number("accel_id"),
        bytes_per_second: number("bandwidth")
            .filter(nonzero)
            .map(|megabits| u64::from(megabits) * 1_000_000 / 8),
        latency_ns: number("latency").filter(nonzero),
        ppod_size: number("ppod_size").filter(nonzero),
        vpod_id: number("vpod_id").filter(nonzero),
        vpod_size: number("vpod_size").filter(nonzero),
        ifoe_pci_address: ifoe_function(gpu)
            .map(|address| address.to_string())
            .unwrap_or_default(),
        ..UalinkFabric::default()
    };
    let pod = notes
        .value::<Uuid>(file("ppod_id"))
        .filter(|pod| !pod.is_nil() && !pod.is_max() && *pod != UNSET_POD);
    ualink.ppod_id = pod.map(|pod| pod.to_string()).unwrap_or_default();
    ualink.vpod_active_accelerators = notes
        .parsed(file("vpod_active_accels"), members)
        .unwrap_or_default();
    ualink.local_accelerators = notes
        .parsed(file("local_accels"), members)
        .unwrap_or_default();
    ualink.set_link_type(
        notes
            .parsed(file("link_type"), link_type)
            .unwrap_or_default(),
    );
    ualink.set_address_mode(
        notes
            .parsed(file("addr_mode"), address_mode)
            .unwrap_or_default(),
    );
    ualink.set_state(notes.parsed(file("accel_state"), state).unwrap_or_default());
    Some(Fabric {
        ualink: Some(ualink),
        ..Fabric::default()
    })
}

fn ifoe_function(gpu: &Gpu) -> Option<PciAddress> {
    let functions = sysfs::names(&gpu.sysfs_root.join("bus/pci/drivers/ifoe"));
    functions
        .iter()
        .filter_map(|name| name.parse().ok())
        .find(|function| gpu.address.same_device(*function))
}

fn members(text: &str) -> Option<Vec<u32>> {
    text.split_whitespace()
        .map(|id| id.parse().ok())
        .filter(|id| *id != Some(UNSET))
        .collect()
}

fn link_type(text: &str) -> Option<UalinkType> {
    match text {
        "UALoE" => Some(UalinkType::Ualoe),
        "UALink" => Some(UalinkType::Ualink),
        _ => None,
    }
}

fn address_mode(text: &str) -> Option<AddressMode> {
    match text.trim_start_matches("source-") {
        "aliasing" => Some(AddressMode::SourceAliasing),
        "identification" => Some(AddressMode::SourceIdentification),
        _ => None,
    }
}

fn state(text: &str) -> Option<AcceleratorState> {
    AcceleratorState::from_str_name(&format!("ACCELERATOR_STATE_{}", text.to_uppercase()))
}
