//! The links between a GPU and its Grace CPU.

use gputopo_proto::v1::{C2c, Cause};
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_C2C_LINK_COUNT, NVML_FI_DEV_C2C_LINK_GET_MAX_BW, NVML_FI_DEV_C2C_LINK_GET_STATUS,
};

use super::errors::failed_with;
use super::raw::Gpu;
use crate::sources::notes::Notes;
use crate::sources::units::rate_from_megabytes;

const LINK_ACTIVE: u64 = 1;

/// `None` for a GPU that reaches its CPU over PCIe.
pub fn read(gpu: Gpu, notes: &mut Notes) -> Option<C2c> {
    let is_enabled = gpu.c2c_enabled();
    if failed_with(&is_enabled, Cause::NotSupported) {
        // Driver 535 cannot say whether C2C is on, but it counts the links.
        let count = read_count(gpu, notes).filter(|count| *count > 0)?;
        return Some(read_links(gpu, count, notes));
    }
    if !notes.call("C2C mode", is_enabled)? {
        return None;
    }
    match read_count(gpu, notes) {
        Some(count) => Some(read_links(gpu, count, notes)),
        None => Some(C2c::default()),
    }
}

/// The driver counts only the links that work.
fn read_count(gpu: Gpu, notes: &mut Notes) -> Option<u32> {
    let count = notes.call("C2C link count", gpu.field(NVML_FI_DEV_C2C_LINK_COUNT))?;
    (count <= MAX_LINKS_PER_GPU as u64).then_some(count as u32)
}

fn read_links(gpu: Gpu, count: u32, notes: &mut Notes) -> C2c {
    let active = notes.call("C2C link state", active_links(gpu, count));
    let first_active = active.as_ref().and_then(|active| active.first());
    C2c {
        links: Some(count),
        link_bytes_per_second: first_active.and_then(|link| read_rate(gpu, *link, notes)),
        links_up: active.map(|active| active.len() as u32),
    }
}

fn active_links(gpu: Gpu, count: u32) -> Result<Vec<u32>, NvmlError> {
    let links: Vec<u32> = (0..count).collect();
    let states = gpu.field_of_links(NVML_FI_DEV_C2C_LINK_GET_STATUS, &links)?;
    let mut active = Vec::new();
    for (link, state) in links.into_iter().zip(states) {
        if state? == LINK_ACTIVE {
            active.push(link);
        }
    }
    Ok(active)
}

fn read_rate(gpu: Gpu, link: u32, notes: &mut Notes) -> Option<u64> {
    let megabytes = gpu.field_of_link(NVML_FI_DEV_C2C_LINK_GET_MAX_BW, link);
    rate_from_megabytes(notes.call("C2C speed", megabytes)?)
}
