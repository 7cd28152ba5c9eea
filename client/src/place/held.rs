//! Lists of GPUs by name, turned into bits for one view.

use std::collections::HashMap;

use gputopo_proto::v1::NodeGpus;

use super::Placer;
use crate::input::{InputError, excerpt, invalid};
use gputopo_shared::ids::selector::GpuSelector;

/// GPUs and partitions by their node's position, so it means something only in the view that made it.
#[derive(Clone, Default)]
pub(super) struct Held {
    /// By node position: the GPUs of which any part is held, as bits.
    gpus: Vec<u64>,
    /// By node position and GPU index, where only some partitions are held.
    partitions: HashMap<(usize, usize), u64>,
}

impl Held {
    pub fn nothing_in(placer: &Placer) -> Self {
        Self {
            gpus: vec![0; placer.nodes.len()],
            partitions: HashMap::new(),
        }
    }

    /// The GPUs of a node of which any part is held.
    pub fn touched(&self, position: usize) -> u64 {
        self.gpus[position]
    }

    pub fn held_partitions(&self, position: usize, gpu: usize) -> u64 {
        if self.touched(position) >> gpu & 1 == 0 {
            0
        } else {
            self.partitions
                .get(&(position, gpu))
                .copied()
                .unwrap_or(u64::MAX)
        }
    }

    /// Replaces what is held on a node with these whole GPUs.
    pub fn set(&mut self, position: usize, gpus: u64) {
        self.gpus[position] = gpus;
        if !self.partitions.is_empty() {
            self.partitions.retain(|(node, _), _| *node != position);
        }
    }

    /// A name that matches nothing is an error: a typing mistake must not free a busy GPU.
    pub fn add(&mut self, placer: &Placer, named: &NodeGpus) -> Result<(), InputError> {
        let position = placer.position(&named.node)?;
        let all_gpus = placer.nodes[position].all;
        // Nothing of a node that has not answered is handed out anyway.
        if all_gpus == 0 && placer.cluster.entries()[position].agent().is_none() {
            return Ok(());
        }
        let at_node = |error: InputError| error.at(&named.node);
        for index in &named.indexes {
            self.hold(
                position,
                placer.checked_index(position, *index).map_err(at_node)?,
                None,
            );
        }
        for name in &named.names {
            let (gpu, partition) = placer.find(position, name).map_err(at_node)?;
            self.hold(position, gpu, partition);
        }
        if named.indexes.is_empty() && named.names.is_empty() {
            self.set(position, all_gpus);
        }
        Ok(())
    }

    fn hold(&mut self, position: usize, gpu: usize, partition: Option<usize>) {
        if let Some(partition) = partition {
            self.partitions.insert(
                (position, gpu),
                self.held_partitions(position, gpu) | 1 << partition,
            );
        } else if !self.partitions.is_empty() {
            self.partitions.remove(&(position, gpu));
        }
        self.gpus[position] |= 1 << gpu;
    }
}

impl Placer {
    pub(super) fn held(&self, list: &[NodeGpus]) -> Result<Held, InputError> {
        let mut held = Held::nothing_in(self);
        for named in list {
            held.add(self, named)?;
        }
        Ok(held)
    }

    pub(super) fn position(&self, name: &str) -> Result<usize, InputError> {
        let position = self
            .cluster
            .position(name)
            .ok_or_else(|| InputError::invalid(format!("no node is named {}", excerpt(name))))?;
        // An agent under a second name is counted, and so held, under its first.
        Ok(self.cluster.counted_position(position))
    }

    fn checked_index(&self, position: usize, index: u32) -> Result<usize, InputError> {
        let node = &self.nodes[position];
        match node.all.checked_shr(index) {
            _ if node.has_doubtful_indexes => invalid!(
                "a GPU is missing that we never saw, so indexes may have shifted; name its GPUs by UUID or PCI address"
            ),
            Some(1..) => Ok(index as usize),
            _ => invalid!("it has no GPU {index}"),
        }
    }

    /// A GPU's index, and a partition's if the name is one's.
    fn find(&self, position: usize, name: &str) -> Result<(usize, Option<usize>), InputError> {
        let offer = self.offer(position);
        if let Some((Ok(gpu), Ok(partition))) = name
            .split_once('.')
            .map(|(gpu, partition)| (gpu.parse(), partition.parse::<usize>()))
        {
            let gpu = self.checked_index(position, gpu)?;
            return if partition < offer.partitions[gpu].len() {
                Ok((gpu, Some(partition)))
            } else {
                invalid!("it has no partition {name}")
            };
        }
        let selector = match name
            .parse()
            .map_err(|error| InputError::invalid(format!("{error}")))?
        {
            GpuSelector::Index(index) => return Ok((self.checked_index(position, index)?, None)),
            selector => selector,
        };
        // On some kernels an AMD GPU shares its UUID with its first partition. The whole is the safe reading.
        let whole = offer
            .gpus
            .iter()
            .position(|gpu| selector.matches_ids(gpu.index, &gpu.uuid, &gpu.pci_address))
            .map(|gpu| (gpu, None));
        let part = || {
            offer
                .partitions
                .iter()
                .enumerate()
                .find_map(|(gpu, parts)| {
                    Some((
                        gpu,
                        Some(
                            parts
                                .iter()
                                .position(|part| selector.matches_ids(0, &part.uuid, ""))?,
                        ),
                    ))
                })
        };
        whole
            .or_else(part)
            .ok_or_else(|| InputError::invalid(format!("it has no GPU {selector}")))
    }
}
