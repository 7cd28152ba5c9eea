//! Jobs of several nodes against a brute-force search, which follows the order in the manual and
//! shares no code with the placer.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastrand::Rng;
use gputopo_proto::v1::{Effect, Guarantees, PlaceRequest};
use gputopo_shared::ids::gpu_set::GpuSet;

use crate::discovery::groups::Groups;
use crate::place::tests::{TestNode, job_of, job_on_nodes, on, placer_with_groups};
use crate::place::{Busy, Placer};

const CASES: u64 = 1500;
const LEAVES: usize = 4;

const SOUND: u8 = 0;
const BESIDE_FAILURE: u8 = 1;
const WARNED: u8 = 2;

/// A node as the brute-force search knows it.
#[derive(Debug)]
struct Node {
    gpu_count: u32,
    busy: GpuSet,
    failed: GpuSet,
    warned: GpuSet,
    rack: Option<usize>,
    leaf: Option<usize>,
    link_layer: &'static str,
    nic_rate: u64,
    link_rate: u64,
}

impl Node {
    fn free(&self) -> GpuSet {
        GpuSet::first(self.gpu_count as usize) - self.busy - self.failed
    }

    fn condition(&self, gpu: u32) -> u8 {
        if self.warned.contains(gpu) {
            WARNED
        } else if self.failed.is_empty() {
            SOUND
        } else {
            BESIDE_FAILURE
        }
    }

    fn free_up_to(&self, condition: u8) -> GpuSet {
        let free = self.free().iter();
        free.filter(|gpu| self.condition(*gpu) <= condition)
            .collect()
    }

    fn build(&self, name: &str) -> TestNode {
        let mut node =
            TestNode::new(name, self.gpu_count).with_nics(self.link_layer, self.nic_rate);
        if let Some(rack) = self.rack {
            node = node
                .in_rack(&format!("r{rack}"))
                .with_link_rate(self.link_rate);
        }
        for gpu in self.failed.iter() {
            node = node.with_failure("xid", Effect::NoJobs, gpu);
        }
        for gpu in self.warned.iter() {
            node = node.with_warning(gpu);
        }
        node
    }
}

/// Leaves 0 and 1 are under one spine, and 2 and 3 under another.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Tree {
    None,
    Joined,
    TwoIslands,
}

#[derive(Debug)]
struct Case {
    nodes: Vec<Node>,
    tree: Tree,
    request: PlaceRequest,
    /// A node whose lowest free GPU the job must get.
    included: Option<usize>,
}

fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

fn some_gpus(random: &mut Rng, gpu_count: u32, each_one_in: u32) -> GpuSet {
    let gpus = 0..gpu_count;
    gpus.filter(|_| one_in(random, each_one_in)).collect()
}

fn random_node(random: &mut Rng, tree: Tree, racks: usize, lone_one_in: u32) -> Node {
    let gpu_count = 4;
    Node {
        gpu_count,
        busy: some_gpus(random, gpu_count, 3),
        failed: some_gpus(random, gpu_count, 40),
        warned: some_gpus(random, gpu_count, 20),
        rack: (!one_in(random, lone_one_in)).then(|| random.usize(..racks)),
        leaf: (tree != Tree::None && !one_in(random, 10)).then(|| random.usize(..LEAVES)),
        link_layer: if one_in(random, 12) {
            "Ethernet"
        } else {
            "InfiniBand"
        },
        nic_rate: if one_in(random, 8) { 25 } else { 50 },
        link_rate: if one_in(random, 8) { 25 } else { 50 },
    }
}

impl Case {
    fn random(random: &mut Rng) -> Self {
        let tree = [Tree::None, Tree::Joined, Tree::Joined, Tree::TwoIslands][random.usize(..4)];
        let racks = random.usize(2..=4);
        let lone_one_in = [1, 2, u32::MAX][random.usize(..3)];
        let nodes: Vec<Node> = (0..9)
            .map(|_| random_node(random, tree, racks, lone_one_in))
            .collect();
        let mut request = match random.u8(..5) {
            0 => job_on_nodes(random.u32(2..=5), random.u32(1..=3)),
            1 => PlaceRequest {
                guarantees: Some(Guarantees {
                    segment_nodes: 2,
                    ..Guarantees::default()
                }),
                ..job_on_nodes(2 * random.u32(1..=3), random.u32(1..=2))
            },
            _ => job_of(random.u32(5..=18)),
        };
        for (position, node) in nodes.iter().enumerate() {
            let indexes: Vec<u32> = node.busy.iter().collect();
            request.allocations.push(on(&name(position), &indexes));
        }
        let included = Some(random.usize(..nodes.len()))
            .filter(|position| one_in(random, 4) && !nodes[*position].free().is_empty());
        if let Some(position) = included {
            let gpus: Vec<u32> = nodes[position].free().iter().take(1).collect();
            request.included.push(on(&name(position), &gpus));
        }
        Self {
            nodes,
            tree,
            request,
            included,
        }
    }

    fn placer(&self) -> Placer {
        let each = self.nodes.iter().enumerate();
        let nodes = each.map(|(position, node)| node.build(&name(position)));
        placer_with_groups(nodes, self.groups())
    }

    fn groups(&self) -> Groups {
        if self.tree == Tree::None {
            return Groups::default();
        }
        let mut text = String::from("SwitchName=s0 Switches=l0,l1\nSwitchName=s1 Switches=l2,l3\n");
        if self.tree == Tree::Joined {
            text += "SwitchName=top Switches=s0,s1\n";
        }
        for leaf in 0..LEAVES {
            let below = (0..self.nodes.len()).filter(|at| self.nodes[*at].leaf == Some(leaf));
            let names: Vec<String> = below.map(name).chain([format!("spare{leaf}")]).collect();
            text += &format!("SwitchName=l{leaf} Nodes={}\n", names.join(","));
        }
        Groups::parse(&text).unwrap()
    }

    fn segment_nodes(&self) -> usize {
        let guarantees = self.request.guarantees.unwrap_or_default();
        guarantees.segment_nodes.max(1) as usize
    }

    /// The best condition in which these nodes can hold the job, with some of it on each.
    fn best_condition(&self, positions: &[usize]) -> Option<u8> {
        (SOUND..=WARNED).find(|condition| {
            let free: Vec<GpuSet> = (positions.iter())
                .map(|position| self.nodes[*position].free_up_to(*condition))
                .collect();
            let has_included = self.included.is_none_or(|position| {
                let node = &self.nodes[position];
                let gpu = node.free().iter().next().unwrap();
                positions.contains(&position) && node.condition(gpu) <= *condition
            });
            has_included && self.can_hold(&free)
        })
    }

    fn can_hold(&self, free: &[GpuSet]) -> bool {
        let request = &self.request;
        let nodes = free.len() as u32;
        let least = free.iter().map(|gpus| gpus.len()).min().unwrap_or(0);
        if request.nodes > 0 {
            return nodes == request.nodes && least >= request.gpus_per_node;
        }
        let total: u32 = free.iter().map(|gpus| gpus.len()).sum();
        least > 0 && (nodes..=total).contains(&request.gpus)
    }

    fn island(&self, node: &Node) -> Option<usize> {
        let spines = self.nodes.iter().filter_map(|node| Some(node.leaf? / 2));
        let is_split = self.tree == Tree::TwoIslands && count_distinct(spines) > 1;
        Some(node.leaf.filter(|_| is_split)? / 2)
    }

    /// The level of the lowest switch above some nodes, and above the whole of their racks.
    fn level(&self, nodes: &[&Node]) -> u8 {
        let racks: Vec<usize> = nodes.iter().filter_map(|node| node.rack).collect();
        let in_racks =
            (self.nodes.iter()).filter(|node| node.rack.is_some_and(|rack| racks.contains(&rack)));
        let leaves = nodes.iter().copied().chain(in_racks).map(|node| node.leaf);
        let Some(leaves) = leaves.collect::<Option<Vec<usize>>>() else {
            return u8::MAX;
        };
        if count_distinct(&leaves) == 1 {
            0
        } else if count_distinct(leaves.iter().map(|leaf| leaf / 2)) == 1 {
            1
        } else if self.tree == Tree::Joined {
            2
        } else {
            u8::MAX
        }
    }

    fn pool_count(&self, nodes: &[&Node]) -> usize {
        let lone = nodes.iter().filter(|node| node.rack.is_none());
        let ungrouped = lone.clone().filter(|node| node.leaf.is_none()).count();
        let of_ungrouped = match self.tree {
            Tree::None => ungrouped.min(1),
            Tree::Joined | Tree::TwoIslands => ungrouped,
        };
        count_distinct(nodes.iter().filter_map(|node| node.rack))
            + count_distinct(lone.filter_map(|node| node.leaf))
            + of_ungrouped
    }

    fn has_whole_segments(&self, nodes: &[&Node]) -> bool {
        nodes.iter().all(|node| {
            let in_rack = nodes.iter().filter(|other| other.rack == node.rack);
            node.rack.is_some() && in_rack.count() % self.segment_nodes() == 0
        })
    }

    /// It is `None` for nodes that may not make a job together.
    fn rate(&self, positions: &[usize], condition: u8) -> Option<Rating> {
        let nodes: Vec<&Node> = positions.iter().map(|at| &self.nodes[*at]).collect();
        if self.segment_nodes() > 1 && !self.has_whole_segments(&nodes) {
            return None;
        }
        let racks = count_distinct(nodes.iter().filter_map(|node| node.rack));
        let lone_count = nodes.iter().filter(|node| node.rack.is_none()).count();
        let link_rates = nodes.iter().map(|node| node.rack.map(|_| node.link_rate));
        let link_rate = Reverse(link_rates.min()?);
        if racks == 1 && lone_count == 0 {
            return Some(Rating::OneDomain {
                condition,
                link_rate,
            });
        }
        if count_distinct(nodes.iter().map(|node| node.link_layer)) > 1
            || count_distinct(nodes.iter().map(|node| self.island(node))) > 1
        {
            return None;
        }
        let order = NetworkOrder {
            condition,
            nic_rate: Reverse(nodes.iter().map(|node| node.nic_rate).min()?),
            link_rate,
            pools: self.pool_count(&nodes),
            level: self.level(&nodes),
            nodes: nodes.len(),
        };
        Some(match (racks, lone_count) {
            (_, 0) => Rating::Domains { racks, order },
            (0, _) => Rating::LoneNodes(order),
            _ => Rating::Mixed(order),
        })
    }

    fn optimum(&self) -> Option<Rating> {
        let count = self.nodes.len();
        let mut ratings = Vec::new();
        for bits in 1..1_u32 << count {
            let positions: Vec<usize> = (0..count).filter(|at| bits >> at & 1 == 1).collect();
            if let Some(condition) = self.best_condition(&positions) {
                ratings.extend(self.rate(&positions, condition));
            }
        }
        let best = *ratings.iter().min()?;
        let lone = ratings
            .iter()
            .filter(|each| matches!(each, Rating::LoneNodes(_)));
        match (best, lone.min()) {
            (Rating::Domains { racks, order }, Some(&Rating::LoneNodes(other)))
                if (other.nodes, other) < (racks, order) =>
            {
                Some(Rating::LoneNodes(other))
            }
            _ => Some(best),
        }
    }

    /// Rates what the placer chose, after checking that it is a placement of the job at all.
    fn rate_choice(&self, shares: &[(usize, GpuSet)]) -> Rating {
        let mut condition = SOUND;
        for (position, gpus) in shares {
            let node = &self.nodes[*position];
            assert!(node.free().contains_all(*gpus) && !gpus.is_empty());
            assert!([0, gpus.len()].contains(&self.request.gpus_per_node));
            condition = gpus
                .iter()
                .map(|gpu| node.condition(gpu))
                .fold(condition, u8::max);
        }
        let wanted = self.request.gpus + self.request.nodes * self.request.gpus_per_node;
        assert_eq!(
            shares.iter().map(|(_, gpus)| gpus.len()).sum::<u32>(),
            wanted
        );
        for included in &self.request.included {
            assert!(shares.iter().any(|(position, gpus)| {
                name(*position) == included.node && gpus.contains(included.indexes[0])
            }));
        }
        let positions: Vec<usize> = shares.iter().map(|(position, _)| *position).collect();
        self.assert_in_rank_order(&positions);
        self.rate(&positions, condition)
            .expect("its nodes go together")
    }

    /// Each rack is one run of ranks, and so is each leaf's and each spine's share of the lone nodes.
    fn assert_in_rank_order(&self, positions: &[usize]) {
        let nodes = positions.iter().map(|position| &self.nodes[*position]);
        let lone = nodes.clone().filter(|node| node.rack.is_none());
        for mut labels in [
            Vec::from_iter(nodes.filter_map(|node| node.rack)),
            Vec::from_iter(lone.clone().filter_map(|node| node.leaf)),
            Vec::from_iter(lone.filter_map(|node| Some(node.leaf? / 2))),
        ] {
            labels.dedup();
            assert_eq!(count_distinct(&labels), labels.len(), "{positions:?}");
        }
    }
}

/// The lesser is the better, except between `Domains` and `LoneNodes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rating {
    OneDomain {
        condition: u8,
        link_rate: Reverse<Option<u64>>,
    },
    Domains {
        racks: usize,
        order: NetworkOrder,
    },
    LoneNodes(NetworkOrder),
    Mixed(NetworkOrder),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NetworkOrder {
    condition: u8,
    nic_rate: Reverse<u64>,
    link_rate: Reverse<Option<u64>>,
    pools: usize,
    level: u8,
    nodes: usize,
}

fn name(position: usize) -> String {
    format!("n{position}")
}

fn count_distinct<Item: Ord>(items: impl IntoIterator<Item = Item>) -> usize {
    BTreeSet::from_iter(items).len()
}

#[test]
fn a_job_of_several_nodes_gets_the_optimum_of_the_documented_order() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..CASES {
        let case = Case::random(&mut Rng::with_seed(seed));
        let placer = case.placer();
        let choice = placer.choose(&case.request, &Busy::default()).ok();
        let rating = choice.map(|choice| {
            let nodes = choice.nodes();
            let shares = nodes.map(|(name, gpus)| (name[1..].parse().unwrap(), gpus));
            case.rate_choice(&Vec::from_iter(shares))
        });
        assert_eq!(rating, case.optimum(), "case {seed}: {case:#?}");
        outcomes.insert(match rating {
            None => "refused",
            Some(Rating::OneDomain { .. }) => "one domain",
            Some(Rating::Domains { .. }) => "domains",
            Some(Rating::LoneNodes(_)) => "lone nodes",
            Some(Rating::Mixed(_)) => "mixed",
        });
    }
    assert_eq!(outcomes.len(), 5, "the cases reach only {outcomes:?}");
}
