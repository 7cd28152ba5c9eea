//! A request, checked and turned into bits.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Guarantees, PlaceRequest, Vendor};

use super::Placer;
use super::held::Held;
use super::index::Holding;
use super::offer::Kind;
use super::search::{self, Found, Query};
use super::shape::Shape;
use crate::input::{InputError, invalid};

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
    pub busy: &'a Held,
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
        busy: &'a Held,
    ) -> Result<Self, InputError> {
        let size = match (
            request.gpus,
            request.nodes,
            request.gpus_per_node,
            request.partitions,
        ) {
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
        let mut excluded = vec![
            0;
            if request.excluded_nodes.is_empty() {
                0
            } else {
                placer.nodes.len().div_ceil(64)
            }
        ];
        for name in &request.excluded_nodes {
            let position = placer.position(name)?;
            excluded[position / 64] |= 1 << (position % 64);
        }
        let mut included = BTreeMap::new();
        if !request.included.is_empty() {
            let named = placer.held(&request.included)?;
            for gpus in &request.included {
                let position = placer.position(&gpus.node)?;
                // What is asked of a node that has not answered can never be met.
                included.insert(
                    position,
                    Some(named.touched(position))
                        .filter(|gpus| *gpus != 0)
                        .unwrap_or(1),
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
        self.excluded
            .get(node / 64)
            .is_some_and(|nodes| nodes >> (node % 64) & 1 == 1)
    }

    /// The class of a holding, and its GPUs that suit the job, busy or not.
    pub fn suitable(&self, holding: &Holding) -> Option<(usize, u64)> {
        let healthy = if self.request.allow_degraded {
            holding.healthy_or_degraded
        } else {
            holding.healthy
        };
        let near_enough = if self.guarantees.nic_near_each_gpu {
            holding.near_a_nic
        } else {
            u64::MAX
        };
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

    /// The same for a job that spans nodes, which some GPUs must stay out of.
    pub fn spanning_candidates(&self) -> Vec<Vec<Candidate>> {
        self.narrowed_for_spanning(self.candidates())
    }

    pub fn narrowed_for_spanning(&self, mut classes: Vec<Vec<Candidate>>) -> Vec<Vec<Candidate>> {
        for class in &mut classes {
            class.retain_mut(|candidate| {
                candidate.free &= !self.placer.nodes[candidate.node as usize].without_network;
                candidate.free != 0
            });
        }
        classes.retain(|class| self.holds_included(class));
        classes
    }

    /// For each class, its nodes with a free GPU, in the cluster's order.
    pub fn candidates_by_class(&self) -> Vec<Vec<Candidate>> {
        let mut classes = vec![
            Vec::<Candidate>::new();
            self.class_of_kind
                .iter()
                .flatten()
                .max()
                .map_or(0, |last| *last as usize + 1)
        ];
        for holding in &self.placer.holdings {
            let Some((class, gpus)) = self.suitable(holding) else {
                continue;
            };
            let free = gpus & holding.whole & !self.busy.touched(holding.node as usize);
            match classes[class].last_mut() {
                Some(last) if last.node == holding.node => last.free |= free,
                _ if free == 0 => {}
                _ => classes[class].push(Candidate {
                    node: holding.node,
                    free,
                }),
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
        let Guarantees {
            linked,
            min_bytes_per_second: least,
            ..
        } = if count > 1 {
            self.guarantees
        } else {
            Guarantees::default()
        };
        let needs_links = linked || least > shape.fastest_pcie_bytes_per_second;
        let min_cut = if needs_links {
            least
                .div_ceil(shape.unit_bytes_per_second.unwrap_or(1))
                .clamp(1, i32::MAX as u64) as i32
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
        search::best(
            shape,
            Query {
                free,
                required,
                count,
                min_cut,
                accepts: &accepts,
            },
        )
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
        let Kind {
            vendor,
            model,
            memory_bytes,
        }: &Kind = kind;
        // By whole words, so that B200 does not match GB200.
        let suits = [Vendor::Unspecified, *vendor].contains(&request.vendor())
            && memory_bytes.unwrap_or(0)
                >= if request.partitions > 0 {
                    0
                } else {
                    request.min_memory_bytes
                }
            && wanted.iter().all(|word| words(model).contains(word));
        let next = classes.len() as u32;
        suits.then(|| {
            *classes
                .entry((
                    *vendor,
                    if request.allow_mixed_models {
                        ""
                    } else {
                        model.as_str()
                    },
                ))
                .or_insert(next)
        })
    };
    kinds.iter().map(class).collect()
}
