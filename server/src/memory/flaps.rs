//! The parts that keep going down and coming back.

use gputopo_proto::v1::{Event, EventKind, Flap, FlappingPart, Node, Subject};
use serde::{Deserialize, Serialize};

use super::clearance::Clearance;

const PERIOD_MS: u64 = 3600 * 1000;
/// One drop is a fault or a repair, and two may be a repair that took two tries.
const FLAPPING_DROPS: u64 = 3;
/// A part's drops are summed up in this many entries at most.
const MAX_ENTRIES: usize = 12;
/// A node has fewer parts than this. The limit is for NICs whose names keep changing.
const MAX_PARTS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flaps(Vec<Drops>);

/// The drops that one kind of event has shown of one part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Drops {
    /// A GPU's PCI address, or a NIC's name.
    owner: String,
    /// The link or port.
    number: Option<u32>,
    sign: EventKind,
    /// Oldest first.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    unix_ms: u64,
    count: u64,
}

fn part_that_drops(sign: EventKind) -> Option<FlappingPart> {
    match sign {
        EventKind::LinkDown | EventKind::PortDown | EventKind::PortDropped => {
            Some(FlappingPart::Link)
        }
        EventKind::GpuLost => Some(FlappingPart::Gpu),
        EventKind::FabricChanged => Some(FlappingPart::Fabric),
        _ => None,
    }
}

impl Drops {
    fn add(&mut self, unix_ms: u64, mut count: u64) {
        if self.entries.len() >= MAX_ENTRIES {
            count = count.saturating_add(self.entries.pop().map_or(0, |last| last.count));
        }
        self.entries.push(Entry { unix_ms, count });
    }

    fn flap(&self) -> Option<Flap> {
        let counts = self.entries.iter().map(|entry| entry.count);
        let mut count = counts.fold(0, u64::saturating_add);
        if self.sign == EventKind::FabricChanged {
            // It changes once as it goes, and once as it comes back.
            count /= 2;
        }
        (count >= FLAPPING_DROPS).then_some(Flap {
            part: part_that_drops(self.sign)?.into(),
            link: self.number,
            count,
        })
    }
}

impl Flaps {
    pub fn note(&mut self, event: &Event) {
        let sign = event.kind();
        if part_that_drops(sign).is_none() {
            return;
        }
        let nic: Option<&Subject> = event
            .subject
            .as_ref()
            .filter(|subject| !subject.nic.is_empty());
        let owner = nic.map_or(&event.pci_address, |subject| &subject.nic);
        let number = nic.map_or(event.link, |subject| subject.port);
        let known = self.0.iter().position(|drops| {
            drops.owner == *owner && drops.number == number && drops.sign == sign
        });
        let position = known.unwrap_or(self.0.len());
        if known.is_none() && position < MAX_PARTS && !owner.is_empty() {
            self.0.push(Drops {
                owner: owner.clone(),
                number,
                sign,
                entries: Vec::new(),
            });
        }
        if let Some(drops) = self.0.get_mut(position) {
            drops.add(event.time_unix_ms, event.count.unwrap_or(1));
        }
    }

    pub fn add_to(&mut self, node: &mut Node, now_unix_ms: u64) {
        self.0.retain_mut(|drops| {
            drops
                .entries
                .retain(|entry| now_unix_ms.saturating_sub(entry.unix_ms) < PERIOD_MS);
            !drops.entries.is_empty()
        });
        for gpu in &mut node.devices {
            gpu.flaps = self.flaps_of(&gpu.pci_address);
        }
        for nic in &mut node.nics {
            nic.flaps = self.flaps_of(&nic.name);
        }
    }

    /// The agent and a NIC's own counter may both have seen a drop, so the higher count is taken.
    fn flaps_of(&self, owner: &str) -> Vec<Flap> {
        let own = self.0.iter().filter(|drops| drops.owner == owner);
        let mut flaps: Vec<Flap> = own.filter_map(Drops::flap).collect();
        flaps.sort_by_key(|flap| (flap.part, flap.link, std::cmp::Reverse(flap.count)));
        flaps.dedup_by_key(|flap| (flap.part, flap.link));
        flaps
    }

    pub fn clear(&mut self, clearance: &Clearance) {
        self.0.retain(|drops| !clearance.covers(&drops.owner));
    }
}
