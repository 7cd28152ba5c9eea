//! The GPUs that `--gpu` selects.

use gputopo_proto::v1::{Device, Node, NodeGpus};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::ids::selector::GpuSelector;

use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// All the selectors that were given. With none, every GPU is selected.
#[derive(Clone)]
pub struct Selection(Vec<GpuSelector>);

/// A node that has answered, decoded, with its selected GPUs.
pub struct Selected<'a> {
    pub entry: &'a Entry,
    pub node: Node,
    pub gpus: GpuSet,
}

impl<'a> Selected<'a> {
    pub fn name(&self) -> &'a str {
        self.entry.name()
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> + Clone {
        let devices = self.node.devices.iter();
        devices.filter(|gpu| self.gpus.contains(gpu.index))
    }
}

impl Selection {
    pub fn new(selectors: Vec<GpuSelector>) -> Self {
        Self(selectors)
    }

    pub fn selectors(&self) -> &[GpuSelector] {
        &self.0
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// Decodes a node, and selects from it. `None` if it has never answered.
    pub fn of<'a>(&self, entry: &'a Entry) -> Option<Selected<'a>> {
        let node = entry.node()?;
        let gpus = if self.is_everything() {
            GpuSet::ALL
        } else {
            let matching = node.devices.iter().filter(|gpu| self.matches(gpu));
            matching.map(|gpu| gpu.index).collect()
        };
        Some(Selected { entry, node, gpus })
    }

    fn matches(&self, gpu: &Device) -> bool {
        self.0.iter().any(|selector| selector.matches(gpu))
    }

    /// The selected GPUs of a node. Any GPU of one that has never answered may be meant.
    pub fn gpus_of(&self, entry: &Entry) -> GpuSet {
        if self.is_everything() {
            return GpuSet::ALL;
        }
        self.of(entry).map_or(GpuSet::ALL, |selected| selected.gpus)
    }

    /// The nodes that have answered and have a selected GPU. They are decoded one at a time, so
    /// that a large cluster is never held decoded.
    pub fn nodes<'a>(&self, cluster: &'a Cluster) -> impl Iterator<Item = Selected<'a>> + use<'a> {
        let selection = self.clone();
        let entries = cluster.entries().iter();
        entries
            .filter_map(move |entry| selection.of(entry))
            .filter(|selected| !selected.gpus.is_empty())
    }

    /// The first selector that matches no GPU of any node.
    pub fn first_unmatched(&self, cluster: &Cluster) -> Option<&GpuSelector> {
        let mut unmatched: Vec<&GpuSelector> = self.0.iter().collect();
        let mut nodes = cluster.entries().iter().filter_map(Entry::node);
        while !unmatched.is_empty()
            && let Some(node) = nodes.next()
        {
            unmatched.retain(|selector| !node.devices.iter().any(|gpu| selector.matches(gpu)));
        }
        unmatched.first().copied()
    }

    /// The selected GPUs as a placer takes them. A node that lists no GPU is meant whole.
    pub fn to_messages(&self, cluster: &Cluster) -> Vec<NodeGpus> {
        let mut messages = Vec::new();
        for selected in self.nodes(cluster) {
            let mut message = NodeGpus {
                node: selected.name().into(),
                ..NodeGpus::default()
            };
            if !self.is_everything() {
                message.names = selected.devices().map(lasting_name).collect();
            }
            messages.push(message);
        }
        messages
    }
}

/// An index shifts when a GPU before it goes missing, so the address is used where there is one.
fn lasting_name(gpu: &Device) -> String {
    if gpu.pci_address.is_empty() {
        gpu.index.to_string()
    } else {
        gpu.pci_address.clone()
    }
}
