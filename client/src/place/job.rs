//! A request, checked and turned into bits.

use std::collections::{BTreeMap, HashMap};

use gputopo_proto::v1::{Guarantees, NodeGpus, PlaceRequest, Vendor};

use super::search::{self, Found, Query};
use super::{Placer, index::Holding, offer::Kind, shape::Shape};
use crate::input::{excerpt, invalid};
use crate::{GpuSelector, InputError};

/// What other jobs hold, for one [`Placer`].
#[derive(Clone, Default)]
pub struct Busy {
    /// By node position: the GPUs of which any part is held, as bits.
    gpus: Vec<u64>,
    /// By node position and GPU index, where only some partitions are held.
    partitions: HashMap<(usize, usize), u64>,
}

impl Busy {
    /// Sets the whole GPUs held on the node at a position of the cluster, as bits by index.
    pub fn set(&mut self, position: usize, gpus: u64) {
        if self.gpus.len() <= position {
            self.gpus.resize(position + 1, 0);
        }
        self.gpus[position] = gpus;
        if !self.partitions.is_empty() {
            self.partitions.retain(|(node, _), _| *node != position);
        }
    }

    /// The GPUs of a node of which any part is held.
    pub fn touched(&self, position: usize) -> u64 {
        self.gpus.get(position).copied().unwrap_or(0)
    }

    pub(super) fn held_partitions(&self, position: usize, gpu: usize) -> u64 {
        if self.touched(position) >> gpu & 1 == 0 {
            0
        } else {
            self.partitions.get(&(position, gpu)).copied().unwrap_or(u64::MAX)
        }
    }

    fn hold(&mut self, position: usize, gpu: usize, partition: Option<usize>) {
        if let Some(partition) = partition {
            self.partitions
                .insert((position, gpu), self.held_partitions(position, gpu) | 1 << partition);
        } else if !self.partitions.is_empty() {
            self.partitions.remove(&(position, gpu));
        }
        self.gpus[position] |= 1 << gpu;
    }
}

impl Placer {
    /// A name that matches nothing is an error: a typing mistake must not free a busy GPU.
    pub fn busy(&self, list: &[NodeGpus]) -> Result<Busy, InputError> {
        let mut busy = Busy { gpus: vec![0; self.nodes.len()], partitions: HashMap::new() };
        for named in list {
            let position = self.position(&named.node)?;
            // Nothing of a node that has not answered is handed out anyway.
            if self.nodes[position].all == 0 && self.cluster.entries()[position].agent().is_none() {
                continue;
            }
            let by_index = named
                .indexes
                .iter()
                .map(|index| self.checked_index(position, *index).map(|gpu| (gpu, None)));
            for found in by_index.chain(named.names.iter().map(|name| self.find(position, name))) {
                let (gpu, partition) = found.map_err(|error| error.at(&named.node))?;
                busy.hold(position, gpu, partition);
            }
            if named.indexes.is_empty() && named.names.is_empty() {
                busy.set(position, self.nodes[position].all);
            }
        }
        Ok(busy)
    }

    fn position(&self, name: &str) -> Result<usize, InputError> {
        let position = self
            .cluster
            .position(name)
            .ok_or_else(|| InputError(format!("no node is named {}", excerpt(name))))?;
        // An agent under a second name is counted, and so held, under its first.
        Ok(self
            .cluster
            .repeat(position)
            .filter(|repeat| repeat.is_same_agent)
            .map_or(position, |repeat| repeat.of_position))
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
        if let Some((Ok(gpu), Ok(partition))) =
            name.split_once('.').map(|(gpu, partition)| (gpu.parse(), partition.parse::<usize>()))
        {
            let gpu = self.checked_index(position, gpu)?;
            return if partition < offer.partitions[gpu].len() {
                Ok((gpu, Some(partition)))
            } else {
                invalid!("it has no partition {name}")
            };
        }
        let selector = match name.parse().map_err(|error| InputError(format!("{error}")))? {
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
            offer.partitions.iter().enumerate().find_map(|(gpu, parts)| {
                Some((
                    gpu,
                    Some(parts.iter().position(|part| selector.matches_ids(0, &part.uuid, ""))?),
                ))
            })
        };
        whole.or_else(part).ok_or_else(|| InputError(format!("it has no GPU {selector}")))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Size {
    Total(u32),
    PerNode { nodes: u32, gpus: u32 },
    Partitions(u32),
}

impl Size {
    /// The GPUs wanted, if they may all be on one node.
    pub fn on_one_node(self) -> Option<u32> {
        match self {
            Self::Total(gpus) | Self::PerNode { nodes: 1, gpus } => {
                Some(gpus).filter(|gpus| *gpus <= u64::BITS)
            }
            _ => None,
        }
    }
}

/// One node's free GPUs that may go into one job together.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub node: u32,
    pub free: u64,
}

#[derive(Clone)]
pub(super) struct Job<'a> {
    pub placer: &'a Placer,
    pub request: &'a PlaceRequest,
    pub busy: &'a Busy,
    pub size: Size,
    pub guarantees: Guarantees,
    /// By node position.
    pub included: BTreeMap<usize, u64>,
    /// Node positions as bits. Empty when there are none.
    pub excluded: Vec<u64>,
    /// For each kind that suits the job, the class of kinds that may go with it.
    pub class_of_kind: Vec<Option<u32>>,
}

impl<'a> Job<'a> {
    pub fn new(
        placer: &'a Placer,
        request: &'a PlaceRequest,
        busy: &'a Busy,
    ) -> Result<Self, InputError> {
        let size = match (request.gpus, request.nodes, request.gpus_per_node, request.partitions) {
            (gpus @ 1.., 0, 0, 0) => Size::Total(gpus),
            (0, nodes @ 1.., gpus @ 1.., 0) => Size::PerNode { nodes, gpus },
            (0, 0, 0, partitions @ 1..) if request.included.is_empty() => {
                Size::Partitions(partitions)
            }
            (0, 0, 0, 1..) => {
                return invalid!("a request for partitions cannot include given GPUs");
            }
            _ => {
                return invalid!(
                    "give a number of GPUs, or of nodes and GPUs per node, or of partitions"
                );
            }
        };
        if Vendor::try_from(request.vendor).is_err() {
            return invalid!("vendor {} is unknown to this release", request.vendor);
        }
        let mut excluded =
            vec![
                0;
                if request.excluded_nodes.is_empty() { 0 } else { placer.nodes.len().div_ceil(64) }
            ];
        for name in &request.excluded_nodes {
            let position = placer.position(name)?;
            excluded[position / 64] |= 1 << (position % 64);
        }
        let mut included = BTreeMap::new();
        if !request.included.is_empty() {
            let named = placer.busy(&request.included)?;
            for gpus in &request.included {
                let position = placer.position(&gpus.node)?;
                // What is asked of a node that has not answered can never be met.
                included.insert(
                    position,
                    Some(named.touched(position)).filter(|gpus| *gpus != 0).unwrap_or(1),
                );
            }
        }
        let guarantees = request.guarantees.unwrap_or_default();
        Ok(Self {
            placer,
            request,
            busy,
            size,
            guarantees,
            included,
            excluded,
            class_of_kind: classify(&placer.kinds, request),
        })
    }

    pub fn is_excluded(&self, node: usize) -> bool {
        self.excluded.get(node / 64).is_some_and(|nodes| nodes >> (node % 64) & 1 == 1)
    }

    /// The class of a holding, and its GPUs that suit the job, busy or not.
    pub fn suitable(&self, holding: &Holding) -> Option<(usize, u64)> {
        let healthy =
            if self.request.allow_degraded { holding.healthy_or_degraded } else { holding.healthy };
        let near_enough =
            if self.guarantees.nic_near_each_gpu { holding.near_a_nic } else { u64::MAX };
        self.class_of_kind[holding.kind as usize]
            .filter(|_| !self.is_excluded(holding.node as usize))
            .map(|class| (class as usize, healthy & near_enough))
    }

    /// The classes that hold all included GPUs.
    pub fn candidates(&self) -> Vec<Vec<Candidate>> {
        let mut classes = self.candidates_by_class();
        classes.retain(|class| self.holds_included(class));
        classes
    }

    /// For each class, its nodes with a free GPU, in the cluster's order.
    pub fn candidates_by_class(&self) -> Vec<Vec<Candidate>> {
        let mut classes =
            vec![
                Vec::<Candidate>::new();
                self.class_of_kind.iter().flatten().max().map_or(0, |last| *last as usize + 1)
            ];
        for holding in &self.placer.holdings {
            let Some((class, gpus)) = self.suitable(holding) else { continue };
            let free = gpus & holding.whole & !self.busy.touched(holding.node as usize);
            match classes[class].last_mut() {
                Some(last) if last.node == holding.node => last.free |= free,
                _ if free == 0 => {}
                _ => classes[class].push(Candidate { node: holding.node, free }),
            }
        }
        classes
    }

    pub fn holds_included(&self, candidates: &[Candidate]) -> bool {
        self.included.iter().all(|(node, gpus)| {
            candidates
                .iter()
                .any(|candidate| candidate.node as usize == *node && gpus & !candidate.free == 0)
        })
    }

    pub fn required(&self, node: u32) -> u64 {
        self.included.get(&(node as usize)).copied().unwrap_or(0)
    }

    /// The best set within a node that keeps the guarantees, and that `also` accepts.
    pub fn search(
        &self,
        shape: &Shape,
        free: u64,
        required: u64,
        count: u32,
        also: impl Fn(u64) -> bool,
    ) -> Option<Found> {
        let Guarantees { linked, min_bytes_per_second: least, .. } =
            if count > 1 { self.guarantees } else { Guarantees::default() };
        let needs_links = linked || least > shape.fastest_pcie_bytes_per_second;
        let min_cut = if needs_links {
            least.div_ceil(shape.unit_bytes_per_second.unwrap_or(1)).clamp(1, i32::MAX as u64)
                as i32
        } else {
            0
        };
        let rate = |set, cut| {
            if cut > 0 {
                shape.bytes_per_second(cut)
            } else {
                shape.weakest_pcie_hop(set).and_then(|hop| hop.0)
            }
        };
        let accepts = |set, cut| also(set) && (least == 0 || rate(set, cut) >= Some(least));
        search::best(shape, Query { free, required, count, min_cut, accepts: &accepts })
    }
}

fn classify(kinds: &[Kind], request: &PlaceRequest) -> Vec<Option<u32>> {
    let words = |text: &str| {
        text.split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect::<Vec<_>>()
    };
    let wanted = words(&request.model);
    let mut classes = BTreeMap::new();
    let class = |kind| {
        let Kind { vendor, model, memory_bytes }: &Kind = kind;
        // By whole words, so that B200 does not match GB200.
        let suits = [Vendor::Unspecified, *vendor].contains(&request.vendor())
            && memory_bytes.unwrap_or(0)
                >= if request.partitions > 0 { 0 } else { request.min_memory_bytes }
            && wanted.iter().all(|word| words(model).contains(word));
        let next = classes.len() as u32;
        suits.then(|| {
            *classes
                .entry((*vendor, if request.allow_mixed_models { "" } else { model.as_str() }))
                .or_insert(next)
        })
    };
    kinds.iter().map(class).collect()
}
