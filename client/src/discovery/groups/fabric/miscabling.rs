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
    for (ports, units) in units_by_ports(cabling, leaf_groups) {
        let mut rail_ports: Vec<usize> = (0..ports.len()).collect();
        rail_ports.retain(|port| is_cabled_in_order(*port, &units));
        let all = units
            .into_iter()
            .filter_map(|hosts| Sisters::new(hosts, &rail_ports));
        let mut all: Vec<Sisters> = all.filter(|sisters| sisters.rail_count() > 1).collect();
        let log_odds: f64 = all.iter().map(Sisters::log_odds).sum();
        if log_odds < ODDS_AGAINST_CHANCE.ln() {
            continue;
        }
        all.retain(Sisters::have_pattern);
        let mut served = PortsServed::new();
        for plug in all.iter().flat_map(|sisters| &sisters.usual) {
            served.entry(plug.switch).or_default().insert(&plug.port);
        }
        for sisters in &all {
            for host in &sisters.hosts {
                let plugs = plugs_at(host, &rail_ports);
                rails.insert(
                    &host.name,
                    sisters.miscabled_among(&plugs, &served, cabling),
                );
            }
        }
    }
    rails
}

/// The ports of hosts that each switch is meant for.
type PortsServed<'a> = HashMap<usize, BTreeSet<&'a AdapterPort>>;

/// The hosts of one leaf group whose ports have the same names. A host that has lost a card may
/// have numbered the others anew, and so is not compared with those that are whole.
type Unit<'a> = Vec<&'a Host>;

fn units_by_ports<'a>(
    cabling: &'a Cabling,
    leaf_groups: &[Gathering],
) -> BTreeMap<Vec<&'a AdapterPort>, Vec<Unit<'a>>> {
    let mut all = BTreeMap::<_, Vec<Unit>>::new();
    for leaf_group in leaf_groups {
        let mut by_ports = BTreeMap::<Vec<&AdapterPort>, Unit>::new();
        for member in &leaf_group.members {
            let host = &cabling.hosts[*member];
            let ports: Vec<&AdapterPort> = host.plugs.iter().map(|plug| &plug.port).collect();
            if ports.iter().all(|port| !port.adapter.is_empty()) {
                by_ports.entry(ports).or_default().push(host);
            }
        }
        for (ports, unit) in by_ports {
            if unit.len() > 1 {
                all.entry(ports).or_default().push(unit);
            }
        }
    }
    all
}

/// Whether three quarters of all hosts have this port on their unit's usual switch. Hosts with rails
/// may also have ports for storage, which go to whichever switch had room.
fn is_cabled_in_order(port: usize, units: &[Unit]) -> bool {
    let mut agreeing = 0;
    for unit in units {
        let mut counts = HashMap::<usize, usize>::new();
        for host in unit {
            *counts.entry(host.plugs[port].switch).or_default() += 1;
        }
        agreeing += counts.into_values().max().unwrap_or(0);
    }
    4 * agreeing >= 3 * units.iter().map(Vec::len).sum::<usize>()
}

fn plugs_at<'a>(host: &'a Host, ports: &[usize]) -> Vec<&'a Plug> {
    ports.iter().map(|port| &host.plugs[*port]).collect()
}

/// A unit, and the way in which its rails are most often cabled.
struct Sisters<'a> {
    hosts: Unit<'a>,
    usual: Vec<&'a Plug>,
    /// How many hosts are cabled in that way.
    agreeing: usize,
}

impl<'a> Sisters<'a> {
    fn new(hosts: Unit<'a>, rail_ports: &[usize]) -> Option<Self> {
        let mut by_switches = BTreeMap::<Vec<usize>, Vec<&Host>>::new();
        for host in &hosts {
            let switches = rail_ports.iter().map(|port| host.plugs[*port].switch);
            by_switches
                .entry(switches.collect())
                .or_default()
                .push(host);
        }
        let most = by_switches.into_values().max_by_key(Vec::len)?;
        Some(Self {
            hosts,
            usual: plugs_at(most[0], rail_ports),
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

    fn miscabled_among(
        &self,
        plugs: &[&Plug],
        served: &PortsServed,
        cabling: &Cabling,
    ) -> Vec<Miscabled> {
        let mut miscabled = Vec::new();
        for (plug, usual) in plugs.iter().zip(&self.usual) {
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
