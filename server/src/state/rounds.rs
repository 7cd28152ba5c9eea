//! When to start CUDA again, to see whether it still can be.

use gputopo_proto::v1::Node;
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::domain::is_down;

/// Starting CUDA takes the driver's locks many times. So it is done seldom, and only when no job would
/// have to wait for it.
const INTERVAL_MS: u64 = 10 * 60 * 1000;

#[derive(Default)]
pub struct Rounds {
    round: u64,
    began_ms: u64,
    /// `None` before the first round.
    outside_fabric: Option<GpuSet>,
}

impl Rounds {
    /// A number that changes when CUDA is to be started again.
    pub fn current(&mut self, node: &Node, is_idle: bool, now_ms: u64) -> u64 {
        let outsiders = node
            .devices
            .iter()
            .filter(|gpu| gpu.fabric.as_ref().is_some_and(is_down));
        let outsiders: GpuSet = outsiders.map(|gpu| gpu.index).collect();
        let before = self.outside_fabric.replace(outsiders);
        let fabric_has_changed = before.is_some_and(|before| before != outsiders);
        if fabric_has_changed || (is_idle && now_ms - self.began_ms >= INTERVAL_MS) {
            self.round += 1;
            self.began_ms = now_ms;
        }
        self.round
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_is_started_again_seldom_and_never_under_a_job() {
        let node = Node::default();
        let mut rounds = Rounds::default();
        assert_eq!(rounds.current(&node, true, INTERVAL_MS - 1), 0);
        assert_eq!(rounds.current(&node, false, 5 * INTERVAL_MS), 0);
        assert_eq!(rounds.current(&node, true, 5 * INTERVAL_MS), 1);
        assert_eq!(rounds.current(&node, true, 6 * INTERVAL_MS - 1), 1);
    }
}
