//! What a node is compared with its own past by. Nothing here moves by itself, as an idle link's
//! generation does.

use std::borrow::Cow;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use gputopo_proto::v1::{Device, DeviceStatus, FarEnd, LinkState, Nic, Node, PciePath, PortState};
use gputopo_shared::text::BYTES_PER_GIGABIT;
use gputopo_shared::topology::domain::{self, FabricState};
use gputopo_shared::topology::graph::links_are_known;
use gputopo_shared::topology::pcie::working_width_among;
use gputopo_shared::topology::wiring::{has_mig_on, links_up};

const BYTES_PER_GIB: u64 = 1 << 30;
const BYTES_PER_MEGABYTE: u64 = 1_000_000;

/// One property of a GPU or a NIC.
#[derive(Hash)]
pub struct Fact<'a> {
    pub name: &'static str,
    /// `None` when unknown. Nothing is said of a fact that either side does not know.
    pub value: Option<Value<'a>>,
}

#[derive(Hash, PartialEq)]
pub enum Value<'a> {
    /// Less is worse.
    Amount { prefix: &'static str, amount: u64 },
    /// No such text is better than another.
    Text(Cow<'a, str>),
    /// A state that is worse than any `Text`.
    Fault(Cow<'a, str>),
}

impl Value<'_> {
    pub fn is_worse_than(&self, before: &Self) -> bool {
        match (self, before) {
            (Self::Amount { amount, .. }, Self::Amount { amount: was, .. }) => amount < was,
            (Self::Fault(_), Self::Text(_)) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Amount { prefix, amount } => write!(out, "{prefix}{amount}"),
            Self::Text(text) | Self::Fault(text) => out.write_str(text),
        }
    }
}

impl<'a> Fact<'a> {
    fn new(name: &'static str, value: Option<Value<'a>>) -> Self {
        Self { name, value }
    }

    fn amount(name: &'static str, amount: Option<impl Into<u64>>) -> Self {
        Self::prefixed(name, "", amount)
    }

    fn prefixed(name: &'static str, prefix: &'static str, amount: Option<impl Into<u64>>) -> Self {
        let value = amount.map(|amount| Value::Amount {
            prefix,
            amount: amount.into(),
        });
        Self::new(name, value)
    }

    /// An empty text is unknown.
    fn text(name: &'static str, text: &'a str) -> Self {
        Self::new(name, (!text.is_empty()).then(|| Value::Text(text.into())))
    }
}

/// Every GPU has the same facts, in the same order.
pub fn of_gpu<'a>(node: &Node, gpu: &'a Device) -> Vec<Fact<'a>> {
    let memory_gib = gpu.memory_total_bytes.map(|bytes| bytes / BYTES_PER_GIB);
    let rates = gpu
        .links
        .iter()
        .filter_map(|link| link.signalling_bytes_per_second);
    let slowest_link = rates.min().map(|rate| rate / BYTES_PER_MEGABYTE);
    let mut facts = vec![
        Fact::new("status", status(gpu)),
        Fact::text("replaced: UUID", &gpu.uuid),
        Fact::text("model", &gpu.model),
        Fact::amount("memory in GiB", memory_gib),
        Fact::text("driver", &gpu.driver_version),
        Fact::text("NUMA", &gpu.numa_affinity),
        Fact::amount("links up", known_links_up(node, gpu)),
        Fact::amount("link rate in MB/s", slowest_link),
        Fact::amount("C2C links up", gpu.c2c.and_then(|c2c| c2c.links_up)),
        Fact::amount("SMs", gpu.gpc.as_ref().and_then(|layout| layout.sm_count)),
        Fact::new("fabric", fabric_state(gpu)),
        Fact::text("domain", domain::domain_of(gpu).unwrap_or_default()),
        Fact::new("partitions", partitions(gpu)),
    ];
    let width = working_width_among(&node.devices, gpu);
    facts.extend(of_path(gpu.pcie.as_ref(), width));
    facts
}

/// Every NIC has the same facts, in the same order.
pub fn of_nic(nic: &Nic) -> Vec<Fact<'_>> {
    let states = nic.ports.iter().map(|port| port.state());
    let is_known = states.clone().any(|state| state != PortState::Unspecified);
    let active = states.filter(|state| *state == PortState::Active).count() as u64;
    let rates = nic.ports.iter().filter_map(|port| port.bytes_per_second);
    let mut facts = vec![
        Fact::amount("active ports", is_known.then_some(active)),
        Fact::amount(
            "rate in Gb/s",
            rates.max().map(|rate| rate / BYTES_PER_GIGABIT),
        ),
    ];
    let width = nic.pcie.as_ref().and_then(|path| path.link?.width);
    facts.extend(of_path(nic.pcie.as_ref(), width));
    facts
}

fn of_path(path: Option<&PciePath>, width: Option<u32>) -> [Fact<'static>; 4] {
    let link = path.and_then(|path| path.link).unwrap_or_default();
    let switches = path.iter().flat_map(|path| &path.switches);
    let uplink_widths = switches.clone().filter_map(|switch| switch.uplink?.width);
    let redirection = match switches.filter_map(|switch| switch.acs_redirect).max() {
        Some(true) => Some(Value::Fault("on".into())),
        Some(false) => Some(Value::Text("off".into())),
        None => None,
    };
    [
        Fact::prefixed("pcie", "x", width),
        Fact::prefixed(
            "pcie limit",
            "Gen",
            link.generation_under_load.or(link.max_generation),
        ),
        Fact::prefixed("pcie switch uplink", "x", uplink_widths.min()),
        Fact::new("ACS redirection", redirection),
    ]
}

fn status(gpu: &Device) -> Option<Value<'static>> {
    match gpu.status() {
        DeviceStatus::Ok | DeviceStatus::Stale => Some(Value::Text("ok".into())),
        DeviceStatus::Lost => Some(Value::Fault("lost".into())),
        // Not being allowed to ask says nothing of the hardware.
        DeviceStatus::Unspecified | DeviceStatus::Unreadable => None,
    }
}

fn known_links_up(node: &Node, gpu: &Device) -> Option<u64> {
    let mut states = gpu.links.iter().map(|link| link.state());
    // MIG takes a GPU's links away, and its peers' direct links to it.
    let is_switched = gpu
        .links
        .iter()
        .any(|link| link.far_end() == FarEnd::Switch);
    let may_miss_links_to_mig = !is_switched
        && node.devices.iter().any(has_mig_on)
        && states.clone().all(|state| state != LinkState::Down);
    let is_known = links_are_known(gpu)
        && !may_miss_links_to_mig
        && states.all(|state| state != LinkState::Unspecified);
    is_known.then(|| links_up(gpu) as u64)
}

fn fabric_state(gpu: &Device) -> Option<Value<'static>> {
    let fabric = gpu.fabric.as_ref()?;
    let state = FabricState::of(fabric).to_string().into();
    if domain::is_up(fabric) {
        Some(Value::Text(state))
    } else {
        Some(Value::Fault(state))
    }
}

/// Such as `2 MIG 3g.40gb 3g.40gb`.
fn partitions(gpu: &Device) -> Option<Value<'static>> {
    if gpu.status() != DeviceStatus::Ok {
        return None;
    }
    let mut text = gpu.partitions.len().to_string();
    let profiles = gpu.partitions.iter().map(|partition| &partition.profile);
    for word in std::iter::once(&gpu.partition_mode).chain(profiles) {
        if !word.is_empty() {
            text.push(' ');
            text.push_str(word);
        }
    }
    Some(Value::Text(text.into()))
}

/// A hash of all of a node's facts, so that an unchanged node need not be decoded.
#[derive(PartialEq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(node: &Node) -> Self {
        let mut hasher = DefaultHasher::new();
        for gpu in &node.devices {
            gpu.pci_address.hash(&mut hasher);
            of_gpu(node, gpu).hash(&mut hasher);
        }
        for nic in &node.nics {
            nic.name.hash(&mut hasher);
            of_nic(nic).hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}
