//! Finds the cables that break the pattern of a rail-optimised fabric.
//!
//! There, the hosts of a leaf group all have their first port on one switch, their second on
//! another, and so on. A cable is wrong if it leads to a switch that serves another port.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::cabling::{Cabling, Host, Plug};
use super::gather::Gathering;
use crate::discovery::groups::rails::{AdapterPort, Miscabled, Rails};

/// Fewer hosts than this make no pattern.
const MIN_AGREEING_HOSTS: usize = 3;

/// Cables that were plugged in any order must be this unlikely to agree as well as they do.
const ODDS_AGAINST_CHANCE: f64 = 1000.0;

pub(super) fn find(cabling: &Cabling, leaf_groups: &[Gathering]) -> Rails {
    let mut rails = Rails::default();
    for mut of_one_kind in sisters_by_ports(cabling, leaf_groups).into_values() {
        let log_odds: f64 = of_one_kind.iter().map(Sisters::log_odds).sum();
        if log_odds < ODDS_AGAINST_CHANCE.ln() {
            continue;
        }
        of_one_kind.retain(Sisters::have_pattern);
        let mut served = PortsServed::new();
        for plug in of_one_kind.iter().flat_map(|sisters| sisters.usual) {
            served.entry(plug.switch).or_default().insert(&plug.port);
        }
        for sisters in &of_one_kind {
            for host in &sisters.hosts {
                rails.insert(&host.name, sisters.miscabled_on(host, &served, cabling));
            }
        }
    }
    rails
}

/// The ports of hosts that each switch is meant for.
type PortsServed<'a> = HashMap<usize, BTreeSet<&'a AdapterPort>>;

/// The hosts of one leaf group whose ports have the same names. A host that has lost a card may
/// have numbered the others anew, and so is not compared with those that are whole.
struct Sisters<'a> {
    hosts: Vec<&'a Host>,
    /// The cables of a host that is cabled in the most common way.
    usual: &'a [Plug],
    /// How many hosts are cabled in that way.
    agreeing: usize,
}

fn sisters_by_ports<'a>(
    cabling: &'a Cabling,
    leaf_groups: &[Gathering],
) -> BTreeMap<Vec<&'a AdapterPort>, Vec<Sisters<'a>>> {
    let mut all = BTreeMap::<_, Vec<Sisters>>::new();
    for leaf_group in leaf_groups {
        let mut by_ports = BTreeMap::<Vec<&AdapterPort>, Vec<&Host>>::new();
        for member in &leaf_group.members {
            let host = &cabling.hosts[*member];
            let ports: Vec<&AdapterPort> = host.plugs.iter().map(|plug| &plug.port).collect();
            if ports.iter().all(|port| !port.adapter.is_empty()) {
                by_ports.entry(ports).or_default().push(host);
            }
        }
        for (ports, hosts) in by_ports {
            let sisters = Sisters::new(hosts).filter(|sisters| sisters.rail_count() > 1);
            all.entry(ports).or_default().extend(sisters);
        }
    }
    all
}

impl<'a> Sisters<'a> {
    fn new(hosts: Vec<&'a Host>) -> Option<Self> {
        let mut by_switches = BTreeMap::<Vec<usize>, Vec<&Host>>::new();
        for host in &hosts {
            by_switches.entry(host.switches()).or_default().push(host);
        }
        let most = by_switches.into_values().max_by_key(Vec::len)?;
        Some(Self {
            hosts,
            usual: &most[0].plugs,
            agreeing: most.len(),
        })
    }

    fn rail_count(&self) -> usize {
        let switches: BTreeSet<usize> = self.usual.iter().map(|plug| plug.switch).collect();
        switches.len()
    }

    fn have_pattern(&self) -> bool {
        self.agreeing >= MIN_AGREEING_HOSTS && 3 * self.agreeing >= 2 * self.hosts.len()
    }

    /// The logarithm of the odds against so many agreeing by chance. Each host after the first picks
    /// one of all orders of the switches, and each exception could have been any of the hosts.
    fn log_odds(&self) -> f64 {
        let log_orders: f64 = (2..=self.rail_count()).map(|rail| (rail as f64).ln()).sum();
        let exceptions = self.hosts.len() - self.agreeing;
        (self.agreeing - 1) as f64 * log_orders - exceptions as f64 * (self.hosts.len() as f64).ln()
    }

    fn miscabled_on(&self, host: &Host, served: &PortsServed, cabling: &Cabling) -> Vec<Miscabled> {
        let mut miscabled = Vec::new();
        for (plug, usual) in host.plugs.iter().zip(self.usual) {
            if let Some(ports) = served.get(&plug.switch)
                && !ports.contains(&plug.port)
                && let Some(&rail) = ports.first()
            {
                miscabled.push(Miscabled {
                    port: plug.port.clone(),
                    guid: plug.guid,
                    switch: cabling.switches[plug.switch].name.clone(),
                    switch_port: plug.switch_port,
                    rail: rail.clone(),
                    usual_switch: cabling.switches[usual.switch].name.clone(),
                    sisters: self.agreeing,
                });
            }
        }
        miscabled
    }
}
