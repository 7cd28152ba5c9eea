//! How many shader engines and compute units an AMD GPU has.

use gputopo_proto::v1::{Cause, GpcLayout, GpcSource, ShaderCounts};

use super::gpu::Gpu;
use super::kfd::Node;
use crate::sources::notes::Notes;

pub fn read_layout(gpu: &Gpu, notes: &mut Notes) -> Option<GpcLayout> {
    if !gpu.is_in_kfd() {
        notes.note(Cause::NotFound, "KFD shows no node for this GPU");
        return None;
    }
    let shader_counts = ShaderCounts {
        xccs: total(gpu, Node::xccs),
        shader_engines: total(gpu, Node::shader_engines),
        compute_units: total(gpu, Node::compute_units),
        compute_unit_slots: total(gpu, Node::compute_unit_slots),
    };
    Some(GpcLayout {
        source: GpcSource::Kfd.into(),
        shader_counts: Some(shader_counts),
        ..GpcLayout::default()
    })
}

/// The sum of a count over the GPU's partitions. `None` if any of them lacks it.
fn total(gpu: &Gpu, count_of: fn(&Node) -> Option<u32>) -> Option<u32> {
    let mut sum: u32 = 0;
    for node in gpu.kfd_nodes() {
        sum = sum.checked_add(count_of(node)?)?;
    }
    Some(sum)
}
