//! Builds a node from a preset's figures. The same preset and rank always give the same node.

use fastrand::Rng;
use gputopo_proto::v1::{FabricCounterSet, Host, Node, NumaNode, Socket};

use super::fabric::{self, Tray};
use super::spec::{NODES_PER_RACK, Spec, Wiring};
use super::{Preset, gpu, links, nic};

/// What a series of random numbers belongs to.
#[derive(Clone, Copy)]
enum Owner {
    Node,
    Rack,
}

impl Preset {
    /// The node that comes `rank` after the preset's first. Its derived fields are still to be
    /// filled.
    pub fn node(self, rank: u32) -> Node {
        let spec = self.spec();
        let tray = self.tray(rank);
        let mut random = self.random_numbers(Owner::Node, rank);
        let hive_id = random.u64(1..);
        let mut devices = Vec::new();
        for index in 0..spec.slots.len() {
            let mut device = gpu::gpu(spec, index, hive_id, &mut random);
            device.links = links::of_gpu(spec, index);
            device.fabric = fabric::of_gpu(spec, index, &tray);
            device.rack_position = matches!(spec.wiring, Wiring::Rack).then(|| tray.position());
            devices.push(device);
        }
        Node {
            devices,
            nics: nic::nics(spec),
            host: Some(host(spec)),
            ..Node::default()
        }
    }

    /// The counters of each GPU, by index. Only the GPUs of a pod have any.
    pub fn fabric_counters(self) -> Vec<Vec<FabricCounterSet>> {
        let spec = self.spec();
        match spec.wiring {
            Wiring::Pod => vec![fabric::counter_sets(); spec.slots.len()],
            _ => Vec::new(),
        }
    }

    fn tray(self, rank: u32) -> Tray {
        let rack = rank / NODES_PER_RACK;
        Tray {
            rack,
            rack_uuid: gpu::random_uuid(&mut self.random_numbers(Owner::Rack, rack)),
            number: rank % NODES_PER_RACK,
        }
    }

    /// Each of the three has bits of its own in the seed, so no two owners share a series.
    fn random_numbers(self, owner: Owner, number: u32) -> Rng {
        Rng::with_seed((self as u64) << 48 | (owner as u64) << 32 | u64::from(number))
    }
}

/// Each socket is one NUMA node.
fn host(spec: &Spec) -> Host {
    let mut host = Host::default();
    for (id, cpus) in (0..).zip(spec.cpus_by_socket) {
        host.numa_nodes.push(NumaNode {
            id,
            cpus: cpus.into(),
        });
        host.sockets.push(Socket {
            cpus: cpus.into(),
            cores: spec.cores_per_socket,
        });
    }
    host
}
