//! Controls on the client, which name their GPU by its id.

use super::Call;
use crate::objects::{gpu_id, instance};
use crate::scenario::{self, Scenario};
use crate::{Out, status};

const GET_BUILD_VERSION: u32 = 0x101;
const GET_ATTACHED_IDS: u32 = 0x201;
const GET_ID_INFO: u32 = 0x202;
const GET_ID_INFO_V2: u32 = 0x205;
const GET_PROBED_IDS: u32 = 0x214;
const GET_PCI_INFO: u32 = 0x21b;

const NO_NUMA_NODE: u32 = u32::MAX;

pub fn answer(scenario: &Scenario, call: &Call) -> Option<u32> {
    let out = call.parameters;
    match call.number {
        GET_BUILD_VERSION => Some(put_version(out, &scenario.driver_version)),
        GET_ATTACHED_IDS | GET_PROBED_IDS => {
            unsafe { out.0.write_bytes(0xff, call.size) };
            for (position, slot) in scenario.slots().enumerate() {
                out.put(4 * position, gpu_id(slot));
            }
            Some(status::OK)
        }
        GET_ID_INFO | GET_ID_INFO_V2 | GET_PCI_INFO => {
            let slot = scenario
                .slots()
                .find(|slot| gpu_id(*slot) == out.get::<u32>(0));
            Some(slot.map_or(status::BAD_ARGUMENT, |slot| describe(slot, call)))
        }
        _ => None,
    }
}

/// The caller asks once for the strings' size, and again with room for them.
fn put_version(out: Out, version: &str) -> u32 {
    for string in out
        .get::<[Out; 3]>(8)
        .into_iter()
        .filter(|string| !string.0.is_null())
    {
        string.text(0, version);
    }
    out.put(0, 64u32)
}

fn describe(slot: u32, call: &Call) -> u32 {
    let out = call.parameters;
    if call.number == GET_PCI_INFO {
        return out.put(4, [0, scenario::bus(slot)]);
    }
    let board_offset = if call.number == GET_ID_INFO { 28 } else { 20 };
    out.put(8, [instance(slot), 0]);
    out.put(board_offset, [gpu_id(slot), instance(slot), NO_NUMA_NODE])
}
