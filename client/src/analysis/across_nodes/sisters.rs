//! Nodes that differ from most others of their model.

use std::collections::BTreeMap;
use std::fmt::Display;

use gputopo_proto::v1::Gap;
use gputopo_shared::health::majority::{Majority, majority};
use gputopo_shared::health::{Code, Observation};
use gputopo_shared::text::BYTES_PER_GIGABIT;

use super::comparison::Comparison;
use crate::view::node_data::NodeData;
use crate::view::traits::{Model, Traits};

/// On a smaller node, one GPU fewer may well be a choice.
const MIN_GPUS_OF_A_BOARD: usize = 4;

/// The nodes whose GPUs are all of one model.
struct Family<'a> {
    model: &'a str,
    nodes: Vec<Sister<'a>>,
}

#[derive(Clone, Copy)]
struct Sister<'a> {
    position: usize,
    data: &'a NodeData,
}

/// A node whose value of some trait is not the usual one.
struct Oddity<'a, T> {
    node: Sister<'a>,
    own: T,
    usual: T,
    message: String,
}

pub(super) fn inspect(comparison: &mut Comparison) {
    let mut by_model = BTreeMap::<&str, Vec<Sister>>::new();
    for (position, entry) in comparison.cluster.distinct() {
        if let Some(data) = &entry.data
            && let Model::One(model) = &data.traits.model
        {
            by_model
                .entry(model)
                .or_default()
                .push(Sister { position, data });
        }
    }
    for (model, nodes) in by_model {
        let family = Family { model, nodes };
        family.compare_gpu_counts(comparison);
        family.compare_port_rates(comparison);
        family.compare(comparison, "links on each GPU", |traits| {
            traits.links_per_gpu
        });
        family.compare(comparison, "memory in GiB", |traits| traits.memory_gib);
        family.compare(comparison, "driver", |traits| traits.driver.as_deref());
        family.compare(comparison, "active RDMA ports", |traits| {
            Some(traits.active_ports)
        });
    }
}

impl<'a> Family<'a> {
    fn compare<T: Copy + Ord + Display>(
        &self,
        comparison: &mut Comparison,
        name: &str,
        value_of: fn(&'a Traits) -> Option<T>,
    ) {
        for oddity in self.oddities(name, value_of) {
            comparison.report(
                oddity.node.position,
                Observation::warn(Code::OddNode, oddity.message),
            );
        }
    }

    /// An agent compares its ports with each other, and so misses it when all of them are slow.
    fn compare_port_rates(&self, comparison: &mut Comparison) {
        let oddities = self.oddities("fastest RDMA port in Gb/s", |traits| {
            Some(traits.fastest_port_bytes_per_second? / BYTES_PER_GIGABIT)
        });
        for oddity in oddities
            .into_iter()
            .filter(|oddity| oddity.own < oddity.usual)
        {
            let observation = Observation::warn(Code::OddNode, oddity.message);
            comparison.report(oddity.node.position, observation);
        }
    }

    fn compare_gpu_counts(&self, comparison: &mut Comparison) {
        for oddity in self.oddities("GPU count", |traits| Some(traits.gpu_count)) {
            // The node's own verdict already says that a GPU is missing.
            if oddity.node.data.fitness.has_gap(Gap::UnlistedGpu) {
                continue;
            }
            let lacks_one = oddity.own + 1 == oddity.usual && oddity.usual >= MIN_GPUS_OF_A_BOARD;
            let observation = if lacks_one {
                Observation::fail(Code::GpuMissing, oddity.message).with_gap(Gap::UnlistedGpu)
            } else {
                Observation::warn(Code::OddNode, oddity.message)
            };
            comparison.report(oddity.node.position, observation);
        }
    }

    fn oddities<T: Copy + Ord + Display>(
        &self,
        name: &str,
        value_of: fn(&'a Traits) -> Option<T>,
    ) -> Vec<Oddity<'a, T>> {
        let values = self
            .nodes
            .iter()
            .filter_map(|node| value_of(&node.data.traits));
        let Some(Majority {
            value: usual,
            count,
        }) = majority(values)
        else {
            return Vec::new();
        };
        // A second kind of node is a choice and no oddity, if more than a third are of that kind.
        if count < 2 || 3 * count < 2 * self.nodes.len() {
            return Vec::new();
        }
        let mut oddities = Vec::new();
        for &node in &self.nodes {
            if let Some(own) = value_of(&node.data.traits).filter(|own| *own != usual) {
                let model = self.model;
                let message = format!("{name}: {own}; {count} other {model} nodes have {usual}");
                oddities.push(Oddity {
                    node,
                    own,
                    usual,
                    message,
                });
            }
        }
        oddities
    }
}
