//! A fabric's switches and machines, in an order that does not depend on that of the file.

use std::collections::{BTreeMap, HashMap};

use super::description;
use super::ibnetdiscover::{Cable, DeviceKind, End};
use crate::discovery::groups::names::host_key;
use crate::discovery::groups::rails::AdapterPort;
use crate::discovery::hosts::{MAX_NODES, natural_order};
use crate::input::{InputError, invalid, too_large};

/// A name on more ports than this is not that of one machine.
const MAX_PORTS_OF_HOST: usize = 128;

/// Switches and hosts are in the order of their names, and are referred to by position.
pub(super) struct Cabling {
    pub switches: Vec<Switch>,
    pub hosts: Vec<Host>,
}

pub(super) struct Switch {
    pub name: String,
    guid: u64,
    /// The switches that it has a cable to.
    pub neighbours: Vec<usize>,
    /// Its ports that lead to a machine, whether or not that has a name.
    pub host_ports: Vec<u32>,
}

pub(super) struct Host {
    pub name: String,
    /// They are in the order of the host's ports.
    pub plugs: Vec<Plug>,
}

/// A cable from a host to a switch.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Plug {
    pub port: AdapterPort,
    pub switch: usize,
    pub switch_port: u32,
    pub guid: u64,
}

impl Cabling {
    pub fn new(cables: &[Cable]) -> Result<Self, InputError> {
        let mut switches = named_switches(cables);
        if switches.is_empty() {
            return invalid!("ibnetdiscover found no switch; is its port down?");
        }
        let positions: HashMap<u64, usize> = (switches.iter().map(|switch| switch.guid))
            .zip(0..)
            .collect();
        let mut hosts = HashMap::<String, Host>::new();
        for cable in cables {
            for [near, far] in [[cable.near, cable.far], [cable.far, cable.near]] {
                if near.device.kind != DeviceKind::Switch {
                    continue;
                }
                let position = positions[&near.device.guid];
                let switch = &mut switches[position];
                match far.device.kind {
                    DeviceKind::Switch => switch.neighbours.push(positions[&far.device.guid]),
                    DeviceKind::Adapter
                        if !description::is_part_of_switch(far.device.description) =>
                    {
                        switch.host_ports.push(near.port);
                        add_plug(&mut hosts, far, position, near.port);
                    }
                    _ => {}
                }
            }
        }
        for switch in &mut switches {
            sort_and_dedup(&mut switch.neighbours);
            sort_and_dedup(&mut switch.host_ports);
        }
        Ok(Self {
            switches,
            hosts: distinct_hosts(hosts)?,
        })
    }
}

impl Host {
    pub fn switches(&self) -> Vec<usize> {
        self.plugs.iter().map(|plug| plug.switch).collect()
    }

    /// A name is shared by several machines if one of its ports has two cables.
    fn is_one_machine(&self) -> bool {
        let has_repeat = self
            .plugs
            .windows(2)
            .any(|pair| pair[0].port == pair[1].port && !pair[0].port.adapter.is_empty());
        !has_repeat && self.plugs.len() <= MAX_PORTS_OF_HOST
    }
}

pub(super) fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}

/// A switch goes by its GUID unless it has a name that is its own.
fn named_switches(cables: &[Cable]) -> Vec<Switch> {
    let mut names = BTreeMap::new();
    for End { device, .. } in cables.iter().flat_map(|cable| [cable.near, cable.far]) {
        if device.kind == DeviceKind::Switch {
            names
                .entry(device.guid)
                .or_insert_with(|| description::switch_name(device.description));
        }
    }
    let mut bearers = HashMap::<&String, usize>::new();
    for name in names.values().flatten() {
        *bearers.entry(name).or_default() += 1;
    }
    let mut switches = Vec::new();
    for (&guid, name) in &names {
        let own_name = name.clone().filter(|name| bearers[name] == 1);
        switches.push(Switch {
            name: own_name.unwrap_or_else(|| format!("switch-{guid:x}")),
            guid,
            neighbours: Vec::new(),
            host_ports: Vec::new(),
        });
    }
    switches.sort_by(|a, b| natural_order(&a.name).cmp(&natural_order(&b.name)));
    switches
}

fn add_plug(hosts: &mut HashMap<String, Host>, end: End, switch: usize, switch_port: u32) {
    let Some(name) = description::adapter_name(end.device.description) else {
        return;
    };
    let host = hosts.entry(host_key(name.host)).or_insert_with(|| Host {
        name: name.host.into(),
        plugs: Vec::new(),
    });
    host.plugs.push(Plug {
        port: AdapterPort {
            adapter: name.adapter.into(),
            number: end.port,
        },
        switch,
        switch_port,
        guid: end.device.guid,
    });
}

fn distinct_hosts(by_key: HashMap<String, Host>) -> Result<Vec<Host>, InputError> {
    if by_key.len() > MAX_NODES {
        return too_large!("more than the limit of {MAX_NODES} nodes");
    }
    let mut hosts: Vec<Host> = by_key.into_values().collect();
    for host in &mut hosts {
        sort_and_dedup(&mut host.plugs);
    }
    hosts.retain(Host::is_one_machine);
    if hosts.is_empty() {
        return invalid!(
            "no adapter has the name of its node; run rdma-ndd on the nodes, or give ibnetdiscover a --node-name-map"
        );
    }
    hosts.sort_by(|a, b| natural_order(&a.name).cmp(&natural_order(&b.name)));
    Ok(hosts)
}
