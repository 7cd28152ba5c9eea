//! The states, rates and traffic of a GPU's XGMI links.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::{Cause, Device, HostXgmi, Link, LinkState, LinkTelemetry, TrafficCounters};
use gputopo_shared::topology::interconnect;

use super::gpu::Gpu;
use super::gpu_metrics::{Metric, Metrics, XGMI_PORTS};
use super::xgmi_wiring::{self, Route, Wiring};
use super::{kfd, models};
use crate::sources::notes::Notes;
use crate::sources::units::{KIBIBYTE, MEGABYTE};

/// Whether each port is up, by number. A port that does not say is left out.
type PortStates = BTreeMap<u32, bool>;

/// What is remembered of a GPU's XGMI ports.
#[derive(Default)]
pub struct Xgmi {
    /// The port of each link. Without a port map it is empty, because a port's traffic could then
    /// be put on the wrong link.
    link_ports: Vec<u32>,
    has_seen_a_port_up: bool,
}

impl Xgmi {
    /// Fills in a GPU's links, and where else XGMI takes it.
    pub fn describe(
        &mut self,
        gpu: &Gpu,
        metrics: &Metrics,
        device: &mut Device,
        notes: &mut Notes,
    ) {
        let routes = xgmi_wiring::routes(gpu);
        device.links = self.read_links(gpu, metrics, notes);

        let signalling = signalling_rate(metrics, &routes);
        // AMD sells XGMI at its signalling rate.
        let nominal = interconnect::xgmi_bytes_per_second(&device.architecture).or(signalling);
        for link in &mut device.links {
            link.nominal_bytes_per_second = nominal;
            link.signalling_bytes_per_second = signalling;
        }
        if let Some(amd) = &mut device.amd {
            amd.indirect_xgmi_peers = indirect_peers(&routes, &device.links);
            amd.host_xgmi = link_to_host(gpu);
        }
    }

    /// The traffic of the links that were last described.
    pub fn traffic(&self, metrics: &Metrics) -> Vec<LinkTelemetry> {
        let ports = self.link_ports.iter();
        ports
            .filter_map(|port| traffic_of_port(*port, metrics))
            .collect()
    }

    fn read_links(&mut self, gpu: &Gpu, metrics: &Metrics, notes: &mut Notes) -> Vec<Link> {
        let states = self.port_states(gpu, metrics);
        match xgmi_wiring::read(gpu, notes) {
            Wiring::ByPort(mut links) => {
                self.link_ports = links.iter().map(|link| link.index).collect();
                set_states_by_port(&mut links, &states, notes);
                links
            }
            Wiring::WithoutPorts(mut links) => {
                self.link_ports.clear();
                set_states_without_ports(&mut links, &states, notes);
                links
            }
        }
    }

    fn port_states(&mut self, gpu: &Gpu, metrics: &Metrics) -> PortStates {
        let mut states = PortStates::new();
        for port in 0..XGMI_PORTS as u32 {
            if let Some(is_up) = metrics.xgmi_port_is_up(port) {
                states.insert(port, is_up);
                self.has_seen_a_port_up |= is_up;
            }
        }
        // Drivers from before February 2026 tell a guest that every port is down.
        let is_guest = gpu.device_id.is_some_and(models::is_virtual_function);
        if is_guest && !self.has_seen_a_port_up {
            states.clear();
        }
        states
    }
}

/// A link is up unless its port says otherwise.
fn set_states_by_port(links: &mut [Link], states: &PortStates, notes: &mut Notes) {
    for link in links.iter_mut() {
        link.set_state(match states.get(&link.index) {
            Some(false) => LinkState::Down,
            Some(true) | None => LinkState::Up,
        });
    }
    if !links.iter().any(|link| states.contains_key(&link.index)) {
        note_no_live_states(links, notes);
    }
}

fn set_states_without_ports(links: &mut [Link], states: &PortStates, notes: &mut Notes) {
    let ports_down = states.values().filter(|is_up| !**is_up).count();
    let state = if ports_down == 0 {
        note_no_live_states(links, notes);
        LinkState::Up
    } else {
        let detail = format!("{ports_down} XGMI ports are down, and the driver has no port map");
        notes.note(Cause::Failed, detail);
        // Some link may be down, and nothing says which.
        LinkState::Unspecified
    };
    for link in links {
        link.set_state(state);
    }
}

fn note_no_live_states(links: &[Link], notes: &mut Notes) {
    if !links.is_empty() {
        let detail = "no live XGMI port status; links are as the driver found them when it loaded";
        notes.note(Cause::NotSupported, detail);
    }
}

/// The bytes a second of one link, from the firmware's table or else from KFD.
fn signalling_rate(metrics: &Metrics, routes: &[Route]) -> Option<u64> {
    if let Some(rate) = metrics.xgmi_bytes_per_second() {
        return Some(rate);
    }
    let megabytes = routes.iter().find_map(Route::megabytes_of_one_link)?;
    megabytes.checked_mul(MEGABYTE)
}

/// The addresses of the GPUs that XGMI reaches only through another GPU.
fn indirect_peers(routes: &[Route], links: &[Link]) -> Vec<String> {
    let mut peers: BTreeSet<String> = routes.iter().map(|route| route.peer.to_string()).collect();
    for link in links {
        peers.remove(&link.far_pci_address);
    }
    peers.into_iter().collect()
}

/// `None` for a GPU that reaches its CPU over PCIe.
fn link_to_host(gpu: &Gpu) -> Option<HostXgmi> {
    let mut links = gpu.kfd_nodes().flat_map(kfd::Node::xgmi_links);
    let to_cpu = links.find(|link| gpu.kfd.far_cpu(link).is_some())?;
    let megabytes = to_cpu.nonzero("max_bandwidth");
    Some(HostXgmi {
        bytes_per_second: megabytes.and_then(|megabytes| megabytes.checked_mul(MEGABYTE)),
    })
}

fn traffic_of_port(port: u32, metrics: &Metrics) -> Option<LinkTelemetry> {
    let written = metrics.of_port(Metric::XgmiWrittenKilobytes, port)?;
    let read = metrics.of_port(Metric::XgmiReadKilobytes, port)?;
    let traffic = TrafficCounters {
        tx_bytes: written.checked_mul(KIBIBYTE)?,
        rx_bytes: read.checked_mul(KIBIBYTE)?,
    };
    Some(LinkTelemetry {
        index: port,
        traffic: Some(traffic),
        ..LinkTelemetry::default()
    })
}
