//! What stays the same while an NVLink is up: its generation, its speed, and where it leads.

use std::collections::BTreeMap;

use gputopo_proto::v1::{FarEnd, Link, NvlinkVersion};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::wiring::is_up;
use gputopo_shared::topology::{interconnect, nvlink};
use nvml_wrapper_sys::bindings as sys;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_GET_SPEED, NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID,
    NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON,
};

use super::raw::Gpu;
use crate::sources::notes::Notes;
use crate::sources::units::rate_from_megabytes;

/// The generation that a GPU's links should have, going by its chip.
pub fn expected_version(gpu: Gpu, architecture: &str) -> NvlinkVersion {
    let of_chip = match gpu.device().cuda_compute_capability() {
        Ok(chip) => nvlink::version_of_chip((chip.major as u32, chip.minor as u32)),
        Err(_) => NvlinkVersion::Unspecified,
    };
    match of_chip {
        NvlinkVersion::Unspecified => nvlink::version_of_architecture(architecture),
        version => version,
    }
}

/// Reads the details of each link that is up and has none yet.
pub fn describe_new(
    gpu: Gpu,
    links: &mut [Link],
    expected_version: NvlinkVersion,
    notes: &mut Notes,
) {
    let new: Vec<&mut Link> = links
        .iter_mut()
        .filter(|link| is_up(link) && link.far_end() == FarEnd::Unspecified)
        .collect();
    let indexes: Vec<u32> = new.iter().map(|link| link.index).collect();
    let Some(&first) = indexes.first() else {
        return;
    };

    // All links of a GPU are of one generation, so only the first is asked.
    let raw_version = gpu.device().link_wrapper_for(first).version();
    let raw_version = notes.call("link version", raw_version);
    let version = raw_version
        .map(|raw| nvlink::decode_version(raw, expected_version))
        .unwrap_or_default();
    let speeds = read_field(gpu, NVML_FI_DEV_NVLINK_GET_SPEED, &indexes);
    let far_links = read_field(gpu, NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID, &indexes);

    let mut far_ends = FarEnds::default();
    for link in new {
        link.raw_version = raw_version;
        link.set_version(version);
        link.nominal_bytes_per_second = interconnect::nvlink_bytes_per_second(version);
        link.signalling_bytes_per_second = speeds
            .get(&link.index)
            .copied()
            .or_else(|| read_common_speed(gpu, notes))
            .and_then(rate_from_megabytes);
        far_ends.describe(gpu, link, notes);
        // A hidden peer's link number always reads 0.
        let is_peer_visible = !link.far_pci_address.is_empty();
        link.far_link = match far_links.get(&link.index) {
            Some(&number) if is_peer_visible => number.try_into().ok(),
            _ => None,
        };
    }
}

/// One field of each of these links, by index, for those that give it.
fn read_field(gpu: Gpu, id: u32, indexes: &[u32]) -> BTreeMap<u32, u64> {
    let values = gpu.field_of_links(id, indexes).unwrap_or_default();
    let each_link = indexes.iter().zip(values);
    each_link
        .filter_map(|(index, value)| Some((*index, value.ok()?)))
        .collect()
}

/// The megabytes a second of every link, for a driver that gives no speed for each.
fn read_common_speed(gpu: Gpu, notes: &mut Notes) -> Option<u64> {
    let megabytes = gpu.field(NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON);
    notes.call("link speed", megabytes)
}

/// The kind of each visible device that links lead to. Many links share one, and it is asked once.
#[derive(Default)]
struct FarEnds(BTreeMap<PciAddress, FarEnd>);

impl FarEnds {
    fn describe(&mut self, gpu: Gpu, link: &mut Link, notes: &mut Notes) {
        let pci = notes.call("link's far end", gpu.far_end_pci_info(link.index));
        if let Some(address) = pci.as_ref().and_then(visible_address) {
            let known = self.0.entry(address);
            link.set_far_end(*known.or_insert_with(|| read_far_end(gpu, link.index, notes)));
            link.far_pci_address = address.to_string();
        } else {
            link.set_far_end(match read_far_end(gpu, link.index, notes) {
                // What the operating system cannot see is taken for a switch, as NCCL does.
                FarEnd::Unspecified if pci.is_some() => FarEnd::Switch,
                far_end => far_end,
            });
            link.far_pci_address.clear();
        }
    }
}

/// `None` for a hidden peer, whose address reads as all ones or all zeros.
fn visible_address(pci: &sys::nvmlPciInfo_t) -> Option<PciAddress> {
    if pci.domain == 0 && pci.bus == 0 && pci.device == 0 {
        return None;
    }
    PciAddress::new(pci.domain, pci.bus, pci.device)
}

fn read_far_end(gpu: Gpu, index: u32, notes: &mut Notes) -> FarEnd {
    const GPU: u32 = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU;
    const IBM_CPU: u32 = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_IBMNPU;
    const SWITCH: u32 = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH;
    match notes.call("link's far end", gpu.far_end_type(index)) {
        Some(GPU) => FarEnd::Gpu,
        Some(IBM_CPU) => FarEnd::Cpu,
        Some(SWITCH) => FarEnd::Switch,
        _ => FarEnd::Unspecified,
    }
}
