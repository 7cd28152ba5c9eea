//! NVLinks and C2C links.

use gputopo_proto::v1::{C2c, FarEnd, Link, LinkKind, LinkState, NvlinkVersion};
use gputopo_shared::{
    interconnect, node::MAX_LINKS_PER_GPU, nvlink, pci_address::PciAddress, wiring::is_up,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::Gpu;
use crate::sources::Notes;

/// `NVML_NVLINK_MAX_LINKS` in the newest header.
const MOST_LINKS_KNOWN: u32 = 36;
const MEGABYTE: u64 = 1_000_000;

/// A GPU's links as last read.
pub struct Links {
    /// The generation that the chip should have.
    pub expected_version: NvlinkVersion,
    pub links: Vec<Link>,
    were_read: bool,
}

impl Links {
    /// Finds out which links the GPU has.
    pub fn find(gpu: Gpu, architecture: &str, notes: &mut Notes) -> Self {
        let count = notes.call("link count", gpu.field(NVML_FI_DEV_NVLINK_LINK_COUNT, 0));
        let count = count.map(|count| count.min(MAX_LINKS_PER_GPU as u64) as u32);
        // The numbering can have gaps, so a working link may lie past the count.
        let mut indexes = Vec::new();
        for index in 0..count.unwrap_or(0).max(MOST_LINKS_KNOWN) {
            let exists = match read_state(gpu, index) {
                Ok(LinkState::Up) => true,
                Err(NvmlError::InvalidArg | NvmlError::NotSupported) => false,
                state => {
                    notes.call("link state", state).is_some()
                        && count.is_none_or(|count| index < count)
                }
            };
            indexes.extend(exists.then_some(index));
        }
        let missing = (count.unwrap_or(0) as usize).saturating_sub(indexes.len());
        let silent: Vec<u32> =
            (0..).filter(|index| !indexes.contains(index)).take(missing).collect();
        indexes.extend(silent);
        indexes.sort_unstable();

        let chip = gpu
            .device()
            .cuda_compute_capability()
            .map(|chip| (chip.major as u32, chip.minor as u32));
        let expected_version = match nvlink::version_of_chip(chip.unwrap_or_default()) {
            NvlinkVersion::Unspecified => nvlink::version_of_architecture(architecture),
            version => version,
        };
        Self {
            expected_version,
            links: indexes.into_iter().map(blank_link).collect(),
            were_read: false,
        }
    }

    pub fn were_read(&self) -> bool {
        self.were_read
    }

    /// Reads every link's state, and the rest of each link that has just come up.
    pub fn read(&mut self, gpu: Gpu, notes: &mut Notes) -> Vec<Link> {
        let requests = self.links.iter().map(|link| (NVML_FI_DEV_NVLINK_GET_STATE, link.index));
        let mut fields = gpu.fields(requests).unwrap_or_default().into_iter();
        for link in &mut self.links {
            // Only the field tells a sleeping link from a dead one.
            let state = match fields.next() {
                // 3 is trained, but closed to traffic.
                Some(Ok(0 | 3)) => LinkState::Down,
                Some(Ok(1)) => LinkState::Up,
                Some(Ok(2)) => LinkState::Sleeping,
                Some(Ok(_)) => LinkState::Unspecified,
                _ => match read_state(gpu, link.index) {
                    Err(NvmlError::InvalidArg | NvmlError::NotSupported) => LinkState::Down,
                    state => notes.call("link state", state).unwrap_or_default(),
                },
            };
            let described = is_up(link) && link.far_end() != FarEnd::Unspecified;
            link.set_state(state);
            if !is_up(link) {
                *link = Link { state: link.state, ..blank_link(link.index) };
            } else if !described {
                describe(gpu, link, self.expected_version, notes);
            }
        }
        self.were_read = true;
        self.links.clone()
    }
}

fn blank_link(index: u32) -> Link {
    Link { index, kind: LinkKind::Nvlink.into(), ..Link::default() }
}

fn read_state(gpu: Gpu, index: u32) -> Result<LinkState, NvmlError> {
    let active = gpu.device().link_wrapper_for(index).is_active()?;
    Ok(if active { LinkState::Up } else { LinkState::Down })
}

fn describe(gpu: Gpu, link: &mut Link, expected_version: NvlinkVersion, notes: &mut Notes) {
    let index = link.index;
    link.raw_version = notes.call("link version", gpu.device().link_wrapper_for(index).version());
    link.set_version(
        link.raw_version.map_or(NvlinkVersion::Unspecified, |raw| {
            nvlink::decode_version(raw, expected_version)
        }),
    );
    link.nominal_bytes_per_second = interconnect::nvlink_bytes_per_second(link.version());
    let megabytes = gpu
        .field(NVML_FI_DEV_NVLINK_GET_SPEED, index)
        .or_else(|_| gpu.field(NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0));
    link.signalling_bytes_per_second =
        notes.call("link speed", megabytes).and_then(bytes_from_megabytes);

    let pci = notes.call("link's far end", gpu.far_end_pci_info(index));
    // A hidden peer reads as all ones or all zeros.
    let address = pci.and_then(|pci| PciAddress::new(pci.domain, pci.bus, pci.device));
    let address = address.filter(|address| Some(*address) != PciAddress::new(0, 0, 0));
    link.set_far_end(match notes.call("link's far end", gpu.far_end_type(index)) {
        Some(0) => FarEnd::Gpu,
        Some(1) => FarEnd::Cpu,
        Some(2) => FarEnd::Switch,
        // What the operating system cannot see is taken for a switch, as NCCL does.
        _ if pci.is_some() && address.is_none() => FarEnd::Switch,
        _ => FarEnd::Unspecified,
    });
    if let Some(address) = address {
        link.far_pci_address = address.to_string();
        // A hidden peer's link number always reads 0.
        link.far_link = gpu
            .field(NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID, index)
            .ok()
            .and_then(|id| id.try_into().ok());
    }
}

fn bytes_from_megabytes(megabytes: u64) -> Option<u64> {
    (1..u32::MAX.into()).contains(&megabytes).then(|| megabytes * MEGABYTE)
}

pub fn read_c2c(gpu: Gpu, notes: &mut Notes) -> Option<C2c> {
    notes.call("C2C mode", gpu.c2c_enabled()).filter(|enabled| *enabled)?;
    let links = notes.call("C2C link count", gpu.field(NVML_FI_DEV_C2C_LINK_COUNT, 0));
    let links = links.filter(|count| *count <= MAX_LINKS_PER_GPU as u64).map(|count| count as u32);
    let up: Option<Vec<u32>> = links.and_then(|count| {
        let states = gpu.fields((0..count).map(|link| (NVML_FI_DEV_C2C_LINK_GET_STATUS, link)));
        let states = notes.call(
            "C2C link state",
            states.and_then(|states| states.into_iter().collect::<Result<Vec<_>, _>>()),
        )?;
        Some(
            (0..count).zip(states).filter(|(_, state)| *state == 1).map(|(link, _)| link).collect(),
        )
    });
    let rate = up.as_ref().and_then(|up| {
        notes.call("C2C speed", gpu.field(NVML_FI_DEV_C2C_LINK_GET_MAX_BW, *up.first()?))
    });
    Some(C2c {
        links,
        links_up: up.map(|up| up.len() as u32),
        link_bytes_per_second: rate.and_then(bytes_from_megabytes),
    })
}
