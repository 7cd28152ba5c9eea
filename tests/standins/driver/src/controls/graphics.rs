//! Controls about a GPU's GPCs, TPCs and SMs.

use super::call::Call;
use crate::machine::{self, SMS, SMS_PER_TPC};
use crate::out::Out;
use crate::scenario::Scenario;
use crate::status;

const GET_SM_TO_GPC_TPC_MAPPINGS: u32 = 0x2080_120f;
const GET_GLOBAL_SM_ORDER: u32 = 0x2080_121b;
const GET_GPC_MASK: u32 = 0x2080_122a;
const GET_TPC_MASK: u32 = 0x2080_122b;

/// The die's GPC 3 is fused off, and the others are in the reverse of their logical order.
const GPC_MASK: u32 = 0x1f7;
const TPC_MASKS: [u32; 9] = [0x1ff, 0x1ff, 0x1ff, 0, 0x1ff, 0x1fe, 0x17f, 0xff, 0x1f8];

/// The parameters for either mask begin with the MIG route.
const ROUTE_BYTES: usize = 16;
/// After a table's entries come their count and the MIG route.
const TRAILER_BYTES: usize = 24;

pub fn answer(scenario: &Scenario, call: &Call) -> Option<u32> {
    let out = call.parameters;
    Some(match call.number {
        GET_GPC_MASK => out.at(ROUTE_BYTES).answer(GPC_MASK),
        GET_TPC_MASK => put_tpc_mask(out.at(ROUTE_BYTES)),
        GET_GLOBAL_SM_ORDER if call.size == scenario.sm_order_bytes => put_sm_order(call),
        GET_SM_TO_GPC_TPC_MAPPINGS if call.size == scenario.sm_mappings_bytes => {
            put_sm_mappings(call)
        }
        GET_GLOBAL_SM_ORDER | GET_SM_TO_GPC_TPC_MAPPINGS => status::BAD_ARGUMENT,
        _ => return None,
    })
}

/// The mask follows the GPC that is asked about.
fn put_tpc_mask(out: Out) -> u32 {
    let gpc: u32 = out.get(0);
    out.put(size_of::<u32>(), TPC_MASKS[gpc as usize]);
    status::OK
}

fn put_sm_order(call: &Call) -> u32 {
    const ENTRIES: usize = 512;
    const NO_VIRTUAL_GPC: u16 = 0xff;
    let out = call.parameters;
    let trailer_offset = call.size - TRAILER_BYTES;
    let entry_bytes = trailer_offset / ENTRIES;
    let tpcs = machine::tpcs();
    for sm in 0..SMS {
        let tpc_number = sm / SMS_PER_TPC;
        let number_in_tpc = sm % SMS_PER_TPC;
        let tpc = tpcs[tpc_number];
        let entry = [
            tpc.gpc as u16,
            tpc.number_in_gpc as u16,
            number_in_tpc as u16,
            tpc_number as u16,
            NO_VIRTUAL_GPC,
        ];
        out.put(sm * entry_bytes, entry);
    }
    out.put(trailer_offset, [SMS as u16, tpcs.len() as u16]);
    status::OK
}

fn put_sm_mappings(call: &Call) -> u32 {
    let out = call.parameters;
    let tpcs = machine::tpcs();
    for sm in 0..SMS {
        let tpc = tpcs[sm / SMS_PER_TPC];
        let entry = [tpc.gpc, tpc.number_in_gpc];
        out.put(sm * size_of_val(&entry), entry);
    }
    out.put(call.size - TRAILER_BYTES, SMS as u32);
    status::OK
}
