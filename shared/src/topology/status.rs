//! How much a GPU's entry can be relied on.

use gputopo_proto::v1::{Aspect, Device, DeviceStatus};

/// Whether a GPU's fields describe it, if perhaps as it was a while ago.
pub fn is_described(gpu: &Device) -> bool {
    describes_gpu(gpu.status())
}

/// The same, for a status alone. A file's GPUs have none, and count as described.
pub fn describes_gpu(status: DeviceStatus) -> bool {
    !matches!(status, DeviceStatus::Lost | DeviceStatus::Unreadable)
}

/// Whether something of this aspect could not be read.
pub fn has_problem(gpu: &Device, aspect: Aspect) -> bool {
    let mut problems = gpu.problems.iter();
    problems.any(|problem| problem.aspect() == aspect)
}
