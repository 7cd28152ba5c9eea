//! A scheduler's record of its jobs' GPUs, which outlives any one view.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use gputopo_proto::v1::NodeGpus;

use super::Placer;
use super::held::Held;
use crate::input::InputError;
use crate::view::cluster::Cluster;

/// The GPUs that other jobs hold, for [`Placer::choose`].
///
/// It remembers nodes by name and GPUs by PCI address. So it stays right with any later [`Placer`],
/// while nodes join, leave and come back. If a GPU that it holds is no longer on its node, the whole
/// node counts as busy until you [`set`](Self::set) or [`free`](Self::free) that node.
///
/// ```
/// use gputopo_client::place::{Busy, Placer};
/// use gputopo_client::proto::{NodeGpus, PlaceRequest};
/// use gputopo_client::{Cluster, Groups, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
/// let placer = Placer::new(cluster.into(), Groups::default());
///
/// let mut busy = Busy::default();
/// busy.set(&placer, NodeGpus { node: "node-1".into(), indexes: vec![0], names: Vec::new() })?;
///
/// let choice = placer.choose(&PlaceRequest { gpus: 1, ..PlaceRequest::default() }, &busy)?;
/// let (node, gpus) = choice.nodes().next().unwrap();
/// assert_eq!(format!("{node}:{gpus}"), "node-1:1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Busy {
    by_node: HashMap<String, NodeGpus>,
    /// The view that `held` was worked out for.
    view: Weak<Cluster>,
    held: Held,
}

impl Busy {
    /// Replaces what is held on one node. As in a request, naming no GPU means all of them.
    ///
    /// A name that matches nothing is an error, and leaves the record as it was.
    pub fn set(&mut self, placer: &Placer, gpus: NodeGpus) -> Result<(), InputError> {
        let position = placer.position(&gpus.node)?;
        self.follow(placer);
        self.held.set(position, 0);
        if let Err(error) = self.held.add(placer, &gpus) {
            // The record is untouched, and the bits are worked out from it again.
            self.view = Weak::new();
            return Err(error);
        }
        self.forget(placer, &gpus.node);
        self.by_node.insert(
            placer.name(position).into(),
            by_pci_address(placer, position, gpus),
        );
        Ok(())
    }

    /// Notes that nothing is held on a node, which may have left the view.
    pub fn free(&mut self, placer: &Placer, node: &str) {
        self.follow(placer);
        self.forget(placer, node);
        if let Ok(position) = placer.position(node) {
            self.held.set(position, 0);
        }
    }

    /// Prepares it for a new [`Placer`]. This only saves time: without it, each call of
    /// [`Placer::choose`] looks all names up again.
    pub fn follow(&mut self, placer: &Placer) {
        if let Cow::Owned(held) = self.held_in(placer) {
            self.held = held;
            self.view = Arc::downgrade(&placer.cluster);
        }
    }

    /// An agent that is in the view under two names is one node.
    fn forget(&mut self, placer: &Placer, node: &str) {
        self.by_node.remove(node);
        if let Ok(position) = placer.position(node) {
            self.by_node.remove(placer.name(position));
        }
    }

    pub(super) fn held_in(&self, placer: &Placer) -> Cow<'_, Held> {
        if self.view.as_ptr() == Arc::as_ptr(&placer.cluster) {
            return Cow::Borrowed(&self.held);
        }
        let mut held = Held::nothing_in(placer);
        for gpus in self.by_node.values() {
            let Ok(position) = placer.position(&gpus.node) else {
                continue;
            };
            if held.add(placer, gpus).is_err() {
                held.set(position, placer.nodes[position].all);
            }
        }
        Cow::Owned(held)
    }
}

impl std::fmt::Debug for Busy {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_set().entries(self.by_node.values()).finish()
    }
}

/// Indexes shift when a node comes back without one of its GPUs. Addresses do not.
fn by_pci_address(placer: &Placer, position: usize, gpus: NodeGpus) -> NodeGpus {
    let known = &placer.offer(position).gpus;
    let mut stable = NodeGpus {
        indexes: Vec::new(),
        ..gpus
    };
    for index in gpus.indexes {
        match known
            .get(index as usize)
            .filter(|gpu| !gpu.pci_address.is_empty())
        {
            Some(gpu) => stable.names.push(gpu.pci_address.clone()),
            None => stable.indexes.push(index),
        }
    }
    stable
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::*;

    use super::*;
    use crate::discovery::groups::Groups;
    use crate::view::entry::Entry;

    /// Each node has a GPU on each of the buses.
    fn placer(nodes: &[&str], buses: &[u32]) -> Placer {
        let gpu = |(bus, index): (&u32, u32)| Device {
            index,
            status: DeviceStatus::Ok.into(),
            pci_address: format!("0000:{bus:02x}:00.0"),
            ..Device::default()
        };
        let entry = |name: &&str| {
            let devices = buses.iter().zip(0..).map(gpu).collect();
            let message = ClusterNode {
                name: (*name).into(),
                state: NodeState::Fresh.into(),
                node: Some(Node {
                    agent: Some(Agent::default()),
                    devices,
                    ..Node::default()
                }),
                ..ClusterNode::default()
            };
            Entry::from_message(message).unwrap()
        };
        Placer::new(
            Cluster::new(nodes.iter().map(entry)).into(),
            Groups::default(),
        )
    }

    fn on(node: &str, indexes: &[u32]) -> NodeGpus {
        NodeGpus {
            node: node.into(),
            indexes: indexes.into(),
            names: Vec::new(),
        }
    }

    /// The largest job that fits, as `node:gpus` for each node.
    fn all_free(placer: &Placer, busy: &Busy) -> Vec<String> {
        let request = |gpus| PlaceRequest {
            gpus,
            ..PlaceRequest::default()
        };
        let largest = (1..10)
            .rev()
            .find_map(|gpus| placer.choose(&request(gpus), busy).ok());
        let nodes = largest.iter().flat_map(|choice| choice.nodes());
        nodes.map(|(node, gpus)| format!("{node}:{gpus}")).collect()
    }

    #[test]
    fn it_keeps_its_nodes_while_others_join_and_its_own_leave() {
        let mut busy = Busy::default();
        busy.set(&placer(&["b"], &[1, 2]), on("b", &[0])).unwrap();
        assert_eq!(
            all_free(&placer(&["a", "b"], &[1, 2]), &busy),
            ["a:0-1", "b:1"]
        );

        busy.set(&placer(&["a"], &[1, 2]), on("a", &[1])).unwrap();
        let both = placer(&["a", "b"], &[1, 2]);
        assert_eq!(all_free(&both, &busy), ["a:0", "b:1"]);
        busy.free(&both, "b");
        assert_eq!(all_free(&both, &busy), ["a:0", "b:0-1"]);
    }

    #[test]
    fn it_keeps_its_gpus_when_indexes_shift() {
        let mut busy = Busy::default();
        busy.set(&placer(&["a"], &[1, 2, 3]), on("a", &[1]))
            .unwrap();
        assert_eq!(all_free(&placer(&["a"], &[2, 3]), &busy), ["a:1"]);
        assert_eq!(all_free(&placer(&["a"], &[1, 3]), &busy), [""; 0]);
    }

    #[test]
    fn a_mistake_frees_nothing() {
        let placer = placer(&["a"], &[1, 2]);
        let mut busy = Busy::default();
        busy.set(&placer, on("a", &[0])).unwrap();
        assert!(busy.set(&placer, on("a", &[1, 7])).is_err());
        assert_eq!(all_free(&placer, &busy), ["a:1"]);
    }

    #[test]
    fn the_requests_own_list_counts_too() {
        let placer = placer(&["a"], &[1, 2]);
        let request = PlaceRequest {
            gpus: 2,
            busy: vec![on("a", &[0])],
            ..PlaceRequest::default()
        };
        assert!(placer.choose(&request, &Busy::default()).is_err());
    }
}
