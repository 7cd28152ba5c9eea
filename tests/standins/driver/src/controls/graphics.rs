//! Controls about a GPU's GPCs, TPCs and SMs.

use super::Call;
use crate::scenario::{SMS, Scenario, gpc_of_sm};
use crate::status;

const GET_SM_TO_GPC_TPC_MAPPINGS: u32 = 0x2080_120f;
const GET_GLOBAL_SM_ORDER: u32 = 0x2080_121b;
const GET_GPC_MASK: u32 = 0x2080_122a;
const GET_TPC_MASK: u32 = 0x2080_122b;

/// The die's GPC 3 is fused off, and the others are in the reverse of their logical order.
const GPC_MASK: u32 = 0x1f7;
const TPC_MASKS: [u32; 9] = [0x1ff, 0x1ff, 0x1ff, 0, 0x1ff, 0x1fe, 0x17f, 0xff, 0x1f8];

/// After a table's entries come their count and the MIG route.
const TRAILER_BYTES: usize = 24;
const SM_ORDER_ENTRIES: usize = 512;

fn tpc_within_gpc(sm: usize) -> u32 {
    (0..sm / 2)
        .filter(|tpc| gpc_of_sm(2 * tpc) == gpc_of_sm(sm))
        .count() as u32
}

pub fn answer(scenario: &Scenario, call: &Call) -> Option<u32> {
    let out = call.parameters;
    Some(match call.number {
        GET_GPC_MASK => out.put(16, GPC_MASK),
        GET_TPC_MASK => out.put(20, TPC_MASKS[out.get::<u32>(16) as usize]),
        GET_GLOBAL_SM_ORDER if call.size == scenario.sm_order_bytes => {
            let entry_bytes = (call.size - TRAILER_BYTES) / SM_ORDER_ENTRIES;
            for sm in 0..SMS {
                let entry = [
                    gpc_of_sm(sm),
                    tpc_within_gpc(sm),
                    sm as u32 % 2,
                    sm as u32 / 2,
                    0xff,
                ];
                out.put(sm * entry_bytes, entry.map(|field| field as u16));
            }
            out.put(call.size - TRAILER_BYTES, [SMS as u16, SMS as u16 / 2])
        }
        GET_SM_TO_GPC_TPC_MAPPINGS if call.size == scenario.sm_mappings_bytes => {
            for sm in 0..SMS {
                out.put(8 * sm, [gpc_of_sm(sm), tpc_within_gpc(sm)]);
            }
            out.put(call.size - TRAILER_BYTES, SMS as u32)
        }
        GET_GLOBAL_SM_ORDER | GET_SM_TO_GPC_TPC_MAPPINGS => status::BAD_ARGUMENT,
        _ => return None,
    })
}
