//! Controls on the client, which name their GPU by its id.

use super::call::Call;
use crate::objects::{gpu_id, instance};
use crate::out::Out;
use crate::scenario::Scenario;
use crate::{machine, status};

const GET_BUILD_VERSION: u32 = 0x101;
const GET_ATTACHED_IDS: u32 = 0x201;
const GET_ID_INFO: u32 = 0x202;
const GET_ID_INFO_V2: u32 = 0x205;
const GET_PROBED_IDS: u32 = 0x214;
const GET_PCI_INFO: u32 = 0x21b;

pub fn answer(scenario: &Scenario, call: &Call) -> Option<u32> {
    Some(match call.number {
        GET_BUILD_VERSION => put_version(call.parameters, &scenario.driver_version),
        GET_ATTACHED_IDS | GET_PROBED_IDS => list_ids(scenario, call),
        GET_ID_INFO | GET_ID_INFO_V2 | GET_PCI_INFO => describe(scenario, call),
        _ => return None,
    })
}

/// The caller asks once for the strings' size, and again with room for them.
fn put_version(out: Out, version: &str) -> u32 {
    const STRINGS_OFFSET: usize = 8;
    const STRING_BYTES: u32 = 64;
    for string in out.get::<[Out; 3]>(STRINGS_OFFSET) {
        if !string.is_null() {
            string.put_text(0, version);
        }
    }
    out.answer(STRING_BYTES)
}

/// The rest of the list is all ones.
fn list_ids(scenario: &Scenario, call: &Call) -> u32 {
    let list = call.parameters;
    list.fill(call.size, 0xff);
    for (position, slot) in scenario.slots().enumerate() {
        list.put(position * size_of::<u32>(), gpu_id(slot));
    }
    status::OK
}

fn describe(scenario: &Scenario, call: &Call) -> u32 {
    const BOARD_OFFSET: usize = 28;
    const BOARD_OFFSET_V2: usize = 20;
    let out = call.parameters;
    let wanted_id: u32 = out.get(0);
    let Some(slot) = scenario.slots().find(|slot| gpu_id(*slot) == wanted_id) else {
        return status::BAD_ARGUMENT;
    };
    match call.number {
        GET_ID_INFO => put_ids(slot, out, BOARD_OFFSET),
        GET_ID_INFO_V2 => put_ids(slot, out, BOARD_OFFSET_V2),
        _ => put_pci_address(slot, out),
    }
    status::OK
}

fn put_ids(slot: u32, out: Out, board_offset: usize) {
    const INSTANCES_OFFSET: usize = 8;
    const ONLY_SUBDEVICE: u32 = 0;
    const NO_NUMA_NODE: u32 = u32::MAX;
    out.put(INSTANCES_OFFSET, [instance(slot), ONLY_SUBDEVICE]);
    out.put(board_offset, [gpu_id(slot), instance(slot), NO_NUMA_NODE]);
}

fn put_pci_address(slot: u32, out: Out) {
    const DOMAIN_OFFSET: usize = 4;
    const BUS_OFFSET: usize = 8;
    out.put(DOMAIN_OFFSET, 0u32);
    out.put(BUS_OFFSET, machine::bus(slot));
}
