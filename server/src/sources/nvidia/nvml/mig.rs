//! The slices of a GPU that is partitioned by MIG.

use gputopo_proto::v1::{Device, Partition};
use gputopo_shared::topology::node::MAX_PARTITIONS_PER_GPU;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::NVML_DEVICE_MIG_ENABLE;

use super::raw::Gpu;
use crate::sources::notes::Notes;
use crate::sources::units::MEBIBYTE;

/// A GPU's MIG mode as last read.
#[derive(Default)]
pub enum Mig {
    #[default]
    Off,
    On(Vec<Partition>),
}

impl Mig {
    pub fn is_on(&self) -> bool {
        matches!(self, Self::On(_))
    }

    /// A call that fails changes nothing, so that a sliced GPU never passes for a whole one.
    pub fn update(&mut self, gpu: Gpu, notes: &mut Notes) {
        let Some(mode) = notes.call("MIG", gpu.device().mig_mode()) else {
            return;
        };
        *self = match mode.current {
            NVML_DEVICE_MIG_ENABLE => Self::On(read_slices(gpu, notes)),
            _ => Self::Off,
        };
    }

    pub fn add_to(&self, device: &mut Device) {
        if let Self::On(slices) = self {
            device.partition_mode = "MIG".into();
            device.partitions.clone_from(slices);
        }
    }
}

/// The GPU has a number of places for slices, and any of them may be empty.
fn read_slices(gpu: Gpu, notes: &mut Notes) -> Vec<Partition> {
    let places = notes.call("MIG slice count", gpu.device().mig_device_count());
    let mut slices = Vec::new();
    for place in 0..places.unwrap_or(0).min(MAX_PARTITIONS_PER_GPU as u32) {
        // Handles go stale and are reused, so each read takes new ones.
        let handle = gpu.mig_slice(place);
        let is_empty_place = matches!(handle, Err(NvmlError::NotFound));
        if !is_empty_place && let Some(slice) = notes.call("MIG slice", handle) {
            slices.push(read_slice(slice, slices.len() as u32, notes));
        }
    }
    slices
}

fn read_slice(slice: Gpu, index: u32, notes: &mut Notes) -> Partition {
    let device = slice.device();
    let attributes = notes.call("MIG attributes", device.attributes());
    let attributes = attributes.as_ref();
    let name = notes.call("MIG name", device.name()).unwrap_or_default();
    Partition {
        index,
        uuid: notes.call("MIG UUID", device.uuid()).unwrap_or_default(),
        profile: profile_in(&name).into(),
        memory_bytes: attributes.and_then(|size| size.memory_size_mb.checked_mul(MEBIBYTE)),
        compute_units: attributes.map(|size| size.multiprocessor_count),
        gpu_instance_id: notes.call("GPU instance id", slice.gpu_instance_id()),
        compute_instance_id: notes.call("compute instance id", slice.compute_instance_id()),
        ..Partition::default()
    }
}

/// A slice's name ends in its profile, as in `NVIDIA H100 80GB HBM3 MIG 1g.10gb`.
fn profile_in(name: &str) -> &str {
    name.rsplit_once("MIG ").map_or("", |(_, profile)| profile)
}
