//! A simulated GPU's place in its board, rack or pod.

use gputopo_proto::v1::{
    AcceleratorState, AddressMode, Fabric, FabricCounter, FabricCounterCategory as Category,
    FabricCounterInstance, FabricCounterSet, FabricHealth, HealthSummary, NvlinkFabric,
    RackPosition, RegistrationState, UalinkFabric, UalinkType,
};

use super::spec::{NODES_PER_RACK, Spec, Wiring};

/// The switch trays sit in the middle of a rack, above this many compute trays.
const TRAYS_BELOW_SWITCHES: u32 = 8;
const SWITCH_TRAYS: u32 = 9;

/// Real racks all have this clique id too, and differ only in their cluster's UUID.
const RACK_CLIQUE_ID: u32 = 32766;

/// NVML's health mask when it knows of no fault.
const HEALTHY_MASK: u32 = 0x1aa;

/// A counter's id holds its category, counted from 0, above this many bits.
const COUNTER_NUMBER_BITS: u32 = 24;

/// A node's place in its rack or pod.
pub struct Tray {
    pub rack: u32,
    pub rack_uuid: String,
    /// Compute trays are counted from 0.
    pub number: u32,
}

impl Tray {
    pub fn position(&self) -> RackPosition {
        let switch_trays_below = if self.number < TRAYS_BELOW_SWITCHES {
            0
        } else {
            SWITCH_TRAYS
        };
        RackPosition {
            chassis_serial: format!("SIM{:010}", self.rack + 1),
            slot: Some(self.number + switch_trays_below + 1),
            tray: Some(self.number),
            host: Some(1),
        }
    }
}

pub fn of_gpu(spec: &Spec, gpu: usize, tray: &Tray) -> Option<Fabric> {
    let mut fabric = Fabric {
        state_since_uptime_ms: Some(0),
        ..Fabric::default()
    };
    match spec.wiring {
        Wiring::PcieOnly | Wiring::Mesh(_) => return None,
        Wiring::Board(_) | Wiring::BoardWithHiddenSwitches => {
            fabric.nvlink = Some(registered_in("", 0));
        }
        Wiring::Rack => fabric.nvlink = Some(registered_in(&tray.rack_uuid, RACK_CLIQUE_ID)),
        Wiring::Pod => fabric.ualink = Some(active_in_pod(spec, gpu, tray)),
    }
    Some(fabric)
}

fn registered_in(cluster_uuid: &str, clique_id: u32) -> NvlinkFabric {
    let health = FabricHealth {
        summary: HealthSummary::Healthy.into(),
        raw_mask: HEALTHY_MASK,
        bandwidth_degraded: Some(false),
        route_recovery: Some(false),
        route_unhealthy: Some(false),
        access_timeout_recovery: Some(false),
        misconfiguration: "none".into(),
        ..FabricHealth::default()
    };
    NvlinkFabric {
        state: RegistrationState::Completed.into(),
        status_code: Some(0),
        cluster_uuid: cluster_uuid.into(),
        clique_id: Some(clique_id),
        health: Some(health),
    }
}

fn active_in_pod(spec: &Spec, gpu: usize, tray: &Tray) -> UalinkFabric {
    let gpus_in_node = spec.slots.len() as u32;
    let gpus_in_pod = gpus_in_node * NODES_PER_RACK;
    let first_of_node = tray.number * gpus_in_node;
    UalinkFabric {
        link_type: UalinkType::Ualoe.into(),
        state: AcceleratorState::Active.into(),
        accelerator_id: Some(first_of_node + gpu as u32),
        bytes_per_second: Some(100_000_000_000),
        latency_ns: Some(900),
        ppod_id: tray.rack_uuid.clone(),
        ppod_size: Some(gpus_in_pod),
        vpod_id: Some(1),
        vpod_size: Some(gpus_in_pod),
        vpod_active_accelerators: (0..gpus_in_pod).collect(),
        local_accelerators: (first_of_node..first_of_node + gpus_in_node).collect(),
        address_mode: AddressMode::SourceAliasing.into(),
        ..UalinkFabric::default()
    }
}

/// One reading in each category.
pub fn counter_sets() -> Vec<FabricCounterSet> {
    vec![
        set_of_one(Category::Ualoe, "IFOE_SDP_TX_PACK_WR_REQ", 4_183_220),
        set_of_one(Category::Switch, "SWITCH_RX_NONIFOE_PKTS", 912),
        set_of_one(Category::Crypto, "CRYPTO_TX_CORE_INIT_DONE", 1),
        set_of_one(Category::Pfc, "PFC_TX_PAUSE_PACKETS_SENT", 0),
        set_of_one(Category::Netport, "NETPORT_TX_TOTAL_BYTES", 17_134_469_120),
        set_of_one(Category::DerivedUaloe, "IFOE_LOGICAL_LINK_STATUS", 1),
        set_of_one(Category::DerivedNetport, "NETPORT_LINK_STATUS", 1),
    ]
}

fn set_of_one(category: Category, name: &str, value: u64) -> FabricCounterSet {
    let counter = FabricCounter {
        id: (category as u64 - 1) << COUNTER_NUMBER_BITS | 1,
        name: name.into(),
        value,
    };
    let instance = FabricCounterInstance {
        name: "port0".into(),
        logical_index: 0,
        counters: vec![counter],
    };
    FabricCounterSet {
        category: category.into(),
        generation: 1,
        time_unix_ms: None,
        instances: vec![instance],
    }
}
