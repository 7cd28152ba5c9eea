//! Nodes with links that no real machine has, which are the hardest to search.

use fastrand::Rng;
use gputopo_proto::v1::{Agent, Device, DeviceStatus, FarEnd, Link, LinkState, Node};

pub struct Graph {
    pub name: &'static str,
    pub node: Node,
}

pub fn all(gpu_count: usize, random: &mut Rng) -> [Graph; 4] {
    [
        Graph {
            name: "switched",
            node: switched(gpu_count),
        },
        Graph {
            name: "irregular",
            node: irregular(gpu_count, random),
        },
        Graph {
            name: "sparse",
            node: directly_linked(gpu_count, |_, _| usize::from(random.u8(..4) == 0)),
        },
        Graph {
            name: "two weakly joined halves",
            node: directly_linked(gpu_count, links_of_two_halves),
        },
    ]
}

fn links_of_two_halves(one: usize, other: usize) -> usize {
    if one % 2 == other % 2 {
        2
    } else {
        usize::from(one == other + 1 && one % 4 == 1)
    }
}

pub fn irregular(gpu_count: usize, random: &mut Rng) -> Node {
    directly_linked(gpu_count, |_, _| random.usize(..3))
}

fn switched(gpu_count: usize) -> Node {
    let mut node = unlinked(gpu_count);
    for gpu in &mut node.devices {
        gpu.links = vec![link_to(None); 6];
    }
    node
}

/// `link_count` is asked once about each pair, with the higher index first.
pub fn directly_linked(
    gpu_count: usize,
    mut link_count: impl FnMut(usize, usize) -> usize,
) -> Node {
    let mut node = unlinked(gpu_count);
    for one in 0..gpu_count {
        for other in 0..one {
            let count = link_count(one, other);
            node.devices[one]
                .links
                .extend(vec![link_to(Some(other)); count]);
            node.devices[other]
                .links
                .extend(vec![link_to(Some(one)); count]);
        }
    }
    node
}

/// Without a GPU, it leads to a switch.
fn link_to(far_gpu: Option<usize>) -> Link {
    Link {
        state: LinkState::Up.into(),
        far_end: far_gpu.map_or(FarEnd::Switch, |_| FarEnd::Gpu).into(),
        far_gpu: far_gpu.map(|gpu| gpu as u32),
        nominal_bytes_per_second: Some(25_000_000_000),
        ..Link::default()
    }
}

fn unlinked(gpu_count: usize) -> Node {
    let devices = (0..gpu_count).map(|index| Device {
        index: index as u32,
        status: DeviceStatus::Ok.into(),
        numa_affinity: (2 * index / gpu_count).to_string(),
        ..Device::default()
    });
    Node {
        agent: Some(Agent::default()),
        devices: devices.collect(),
        ..Node::default()
    }
}
