//! The links between a GPU and its Grace CPU.

use gputopo_proto::v1::{C2c, Cause};
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;
use nvml_wrapper_sys::bindings::field_id::*;

use super::cause;
use super::links::bytes_from_megabytes;
use super::raw::Gpu;
use crate::sources::notes::Notes;

/// `None` for a GPU that reaches its CPU over PCIe.
pub fn read(gpu: Gpu, notes: &mut Notes) -> Option<C2c> {
    let mode = gpu.c2c_enabled();
    let library_lacks_mode = mode
        .as_ref()
        .is_err_and(|error| cause(error) == Cause::NotSupported);
    if !library_lacks_mode && !notes.call("C2C mode", mode)? {
        return None;
    }
    // The driver counts only the links that work.
    let count = notes.call("C2C link count", gpu.field(NVML_FI_DEV_C2C_LINK_COUNT, 0));
    let count = count
        .filter(|count| *count <= MAX_LINKS_PER_GPU as u64)
        .map(|count| count as u32);
    // Driver 535 cannot say whether C2C is on, but it counts the links.
    if library_lacks_mode && count.is_none_or(|count| count == 0) {
        return None;
    }
    let up = count.and_then(|count| links_up(gpu, count, notes));
    let first_up = up.as_ref().and_then(|up| up.first());
    let megabytes = first_up.and_then(|link| {
        notes.call(
            "C2C speed",
            gpu.field(NVML_FI_DEV_C2C_LINK_GET_MAX_BW, *link),
        )
    });
    Some(C2c {
        links: count,
        links_up: up.map(|up| up.len() as u32),
        link_bytes_per_second: megabytes.and_then(bytes_from_megabytes),
    })
}

fn links_up(gpu: Gpu, count: u32, notes: &mut Notes) -> Option<Vec<u32>> {
    let links: Vec<u32> = (0..count).collect();
    let states = gpu.field_of_links(NVML_FI_DEV_C2C_LINK_GET_STATUS, &links);
    let states = states.and_then(|states| states.into_iter().collect::<Result<Vec<_>, _>>());
    let states = notes.call("C2C link state", states)?;
    Some(
        links
            .into_iter()
            .filter(|link| states[*link as usize] == 1)
            .collect(),
    )
}
