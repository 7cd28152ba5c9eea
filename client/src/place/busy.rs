//! A scheduler's record of its jobs' GPUs, which outlives any one view.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use gputopo_proto::v1::NodeGpus;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::listed::ListedGpus;
use super::names::find_node;
use super::offer::Offer;
use super::placer::Placer;
use crate::input::InputError;
use crate::view::cluster::Cluster;

/// The GPUs that other jobs hold, for [`Placer::choose`].
///
/// It remembers nodes by name and GPUs by PCI address. So it stays right with any later [`Placer`],
/// while nodes join, leave and come back. If a GPU that it holds is no longer on its node, the
/// whole node counts as busy until you [`set`](Self::set) or [`free`](Self::free) that node.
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
    /// It says the same as `by_node`, with the names looked up in `view`.
    listed: ListedGpus,
    view: Weak<Cluster>,
}

impl Busy {
    /// Replaces what is held on one node. As in a request, naming no GPU means all of them.
    ///
    /// # Errors
    ///
    /// A name that matches nothing is an error, and leaves the record as it was.
    pub fn set(&mut self, placer: &Placer, gpus: NodeGpus) -> Result<(), InputError> {
        let node = find_node(placer, &gpus.node)?;
        self.follow(placer);
        self.listed.set(node, GpuSet::NONE);
        if let Err(error) = self.listed.add(placer, &gpus) {
            // `by_node` is untouched, and the next use will look it up again.
            self.view = Weak::new();
            return Err(error);
        }
        self.forget(placer, &gpus.node);
        let lasting = by_pci_address(placer.offer(node), gpus);
        self.by_node.insert(placer.name(node).into(), lasting);
        Ok(())
    }

    /// Notes that nothing is held on a node, which may have left the view.
    pub fn free(&mut self, placer: &Placer, node: &str) {
        self.follow(placer);
        self.forget(placer, node);
        if let Ok(node) = find_node(placer, node) {
            self.listed.set(node, GpuSet::NONE);
        }
    }

    /// Prepares it for a new [`Placer`]. This only saves time: without it, each call of
    /// [`Placer::choose`] looks all names up again.
    pub fn follow(&mut self, placer: &Placer) {
        if let Cow::Owned(listed) = self.listed_in(placer) {
            self.listed = listed;
            self.view = Arc::downgrade(placer.cluster());
        }
    }

    /// An agent that is in the view under two names is one node, so both names are forgotten.
    fn forget(&mut self, placer: &Placer, name: &str) {
        self.by_node.remove(name);
        if let Ok(node) = find_node(placer, name) {
            self.by_node.remove(placer.name(node));
        }
    }

    pub(super) fn listed_in(&self, placer: &Placer) -> Cow<'_, ListedGpus> {
        if self.view.as_ptr() == Arc::as_ptr(placer.cluster()) {
            return Cow::Borrowed(&self.listed);
        }
        let mut listed = ListedGpus::nothing_in(placer);
        for gpus in self.by_node.values() {
            if let Ok(node) = find_node(placer, &gpus.node)
                && listed.add(placer, gpus).is_err()
            {
                listed.set(node, placer.facts(node).all_gpus());
            }
        }
        Cow::Owned(listed)
    }
}

impl fmt::Debug for Busy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_set().entries(self.by_node.values()).finish()
    }
}

/// Indexes shift when a node comes back without one of its GPUs. Addresses do not.
fn by_pci_address(offer: &Offer, gpus: NodeGpus) -> NodeGpus {
    let mut lasting = NodeGpus {
        indexes: Vec::new(),
        ..gpus
    };
    for index in gpus.indexes {
        let gpu = offer.gpus().get(index as usize);
        match gpu.map(|gpu| &gpu.pci_address) {
            Some(address) if !address.is_empty() => lasting.names.push(address.clone()),
            _ => lasting.indexes.push(index),
        }
    }
    lasting
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{Device, PlaceRequest};

    use super::*;
    use crate::place::tests::{TestNode, job_of, on, placer_of, shares};

    /// Each node has a GPU on each of the buses.
    fn placer(names: &[&str], buses: &[u32]) -> Placer {
        placer_of(names.iter().map(|name| {
            let mut node = TestNode::new(name, buses.len() as u32);
            for (gpu, bus) in node.devices.iter_mut().zip(buses) {
                put_on_bus(gpu, *bus);
            }
            node
        }))
    }

    fn put_on_bus(gpu: &mut Device, bus: u32) {
        gpu.pci_address = format!("0000:{bus:02x}:00.0");
    }

    /// The largest job that fits, as `node:gpus` for each node.
    fn all_free(placer: &Placer, busy: &Busy) -> Vec<String> {
        let mut sizes = (1..10).rev();
        let largest = sizes.find_map(|gpus| placer.choose(&job_of(gpus), busy).ok());
        largest.as_ref().map(shares).unwrap_or_default()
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
