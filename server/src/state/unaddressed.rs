//! Finds slots for the units that failed or hung before they could give a PCI address.

use std::collections::BTreeMap;

use gputopo_proto::v1::Device;

use super::slot_key::SlotKey;

/// A slot of the right vendor that no unit has claimed.
pub struct FreeSlot {
    pub key: SlotKey,
    /// Whether the driver has ever described its GPU.
    pub was_seen: bool,
}

/// The slots of the nearest units on either side that do have an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Neighbours {
    before: Option<SlotKey>,
    after: Option<SlotKey>,
}

impl Neighbours {
    fn of(unit: u32, addressed: &BTreeMap<u32, SlotKey>) -> Self {
        Self {
            before: addressed.range(..unit).next_back().map(|(_, key)| *key),
            after: addressed.range(unit..).next().map(|(_, key)| *key),
        }
    }

    fn enclose(self, key: SlotKey) -> bool {
        self.before.is_none_or(|before| before < key) && self.after.is_none_or(|after| key < after)
    }
}

/// Gives each unit the free slot between its neighbours. Where there is no such slot, the unit
/// becomes one. Where there are more slots than units, none is chosen, and each slot gives its own
/// reason for being unreadable.
pub fn place(
    failures_by_unit: BTreeMap<u32, Device>,
    addressed: &BTreeMap<u32, SlotKey>,
    free: &[FreeSlot],
) -> BTreeMap<SlotKey, Device> {
    let mut runs = BTreeMap::<Neighbours, BTreeMap<u32, Device>>::new();
    for (unit, failure) in failures_by_unit {
        runs.entry(Neighbours::of(unit, addressed))
            .or_default()
            .insert(unit, failure);
    }
    let mut placed = BTreeMap::new();
    for (neighbours, run) in runs {
        let keys = likely_slots(free, neighbours, run.len());
        if keys.len() > run.len() {
            continue;
        }
        let last_known = keys.last().copied().or(neighbours.before);
        let mut keys = keys.into_iter();
        for (unit, failure) in run {
            placed.insert(
                keys.next().unwrap_or(SlotKey::after(last_known, unit)),
                failure,
            );
        }
    }
    placed
}

/// A slot that the driver has never described may be another container's, so those count only when
/// the others are too few.
fn likely_slots(free: &[FreeSlot], neighbours: Neighbours, units: usize) -> Vec<SlotKey> {
    let between = free.iter().filter(|slot| neighbours.enclose(slot.key));
    let seen_are_enough = between.clone().filter(|slot| slot.was_seen).count() >= units;
    between
        .filter(|slot| slot.was_seen || !seen_are_enough)
        .map(|slot| slot.key)
        .collect()
}
