//! The state of links, as the driver reports it.

use gputopo_proto::v1::{Device, FarEnd, Link, LinkState};

/// Whether a link can carry traffic now.
pub fn is_up(link: &Link) -> bool {
    matches!(link.state(), LinkState::Up | LinkState::Sleeping)
}

/// Whether a link is up or has been. A far end is known only of a link that was up once.
pub fn was_up(link: &Link) -> bool {
    is_up(link) || link.far_end() != FarEnd::Unspecified
}

pub fn links_up(device: &Device) -> usize {
    device.links.iter().filter(|link| is_up(link)).count()
}

/// How many links should work, which is all but those that are not fitted.
pub fn links_fitted(device: &Device) -> usize {
    device
        .links
        .iter()
        .filter(|link| link.state() != LinkState::NotFitted)
        .count()
}

pub fn has_link_to_switch(device: &Device) -> bool {
    device
        .links
        .iter()
        .any(|link| link.far_end() == FarEnd::Switch)
}

/// Under MIG the driver withdraws a GPU's NVLinks, and their far ends go quiet too.
pub fn has_mig_on(device: &Device) -> bool {
    device.partition_mode == "MIG"
}

/// The index of the node's GPU that a link leads to.
pub fn far_gpu(devices: &[Device], link: &Link) -> Option<usize> {
    let index = link.far_gpu? as usize;
    (index < devices.len()).then_some(index)
}
