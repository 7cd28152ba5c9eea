//! What a rule is given, and where it leaves what it finds.

use gputopo_proto::v1::{Device, Node, NotChecked};

use super::observation::Observation;
use crate::topology::graph::LinkGraph;
use crate::topology::node::is_imported;
use crate::topology::status::is_described;

/// What the rules need to know besides the node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// The time on the agent's clock. `None` for a file that has no agent.
    pub uptime_ms: Option<u64>,
    /// Whether a GPU or an essential source is not answering.
    pub is_stale: bool,
    /// Whether a driver has yet to list its GPUs for the first time. The node is stale until it has.
    pub awaits_first_listing: bool,
    /// Whether the machine has only just booted, so that its network may still be coming up.
    pub is_booting: bool,
    /// Whether the fabric was stuck when the agent last judged the node, perhaps before a restart.
    pub fabric_was_stuck: bool,
}

pub(super) struct Inspection<'a> {
    pub node: &'a Node,
    pub graph: LinkGraph<'a>,
    pub circumstances: Circumstances,
    pub observations: Vec<Observation>,
    pub not_checked: Vec<NotChecked>,
    /// True when the same node would give other findings later.
    pub changes_with_time: bool,
}

impl<'a> Inspection<'a> {
    pub fn new(node: &'a Node, circumstances: Circumstances) -> Self {
        Self {
            node,
            graph: LinkGraph::new(&node.devices),
            circumstances,
            observations: Vec::new(),
            not_checked: Vec::new(),
            changes_with_time: false,
        }
    }

    pub fn is_imported(&self) -> bool {
        is_imported(self.node)
    }

    pub fn described_gpus(&self) -> impl Iterator<Item = &'a Device> + Clone + use<'a> {
        self.node.devices.iter().filter(|gpu| is_described(gpu))
    }

    pub fn report(&mut self, observation: Observation) {
        observation.merge_into(&mut self.observations);
    }

    /// Notes a check that cannot be made. For an imported node, the reason is always its format.
    pub fn skip(&mut self, check: &str, reason: &str) {
        if self.is_imported() {
            self.skip_for_format(check);
        } else {
            self.note_not_checked(check, reason);
        }
    }

    pub fn skip_for_format(&mut self, check: &str) {
        self.note_not_checked(check, "not in this input");
    }

    fn note_not_checked(&mut self, check: &str, reason: &str) {
        let mut known = self.not_checked.iter();
        if !known.any(|known| known.check == check && known.reason == reason) {
            self.not_checked.push(NotChecked {
                check: check.into(),
                reason: reason.into(),
                nodes: String::new(),
            });
        }
    }
}
