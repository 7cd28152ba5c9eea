//! Registration with the fabric manager, and the GPU's place in its rack.

use gputopo_proto::v1::{
    Fabric, FabricHealth, HealthSummary, NvlinkFabric, RackPosition, RegistrationState,
};
use nvml_wrapper_sys::bindings as sys;
use uuid::Uuid;

use super::raw::Gpu;
use crate::sources::bytes::c_text;
use crate::sources::notes::Notes;

/// The bit at which each part of the health mask begins.
mod shift {
    pub const BANDWIDTH_DEGRADED: u32 = 0;
    pub const ROUTE_RECOVERY: u32 = 2;
    pub const ROUTE_UNHEALTHY: u32 = 4;
    pub const ACCESS_TIMEOUT_RECOVERY: u32 = 6;
    pub const MISCONFIGURATION: u32 = 8;
    pub const PARTITION_ASSIGNED: u32 = 12;
    pub const MANAGER_CONNECTED: u32 = 14;
    pub const CAPACITY: u32 = 18;
}

/// What each code in the health mask means. Zero says that the driver does not know.
const MISCONFIGURATIONS: [&str; 10] = [
    "",
    "none",
    "wrong system GUID",
    "wrong chassis serial",
    "no partition",
    "too few links",
    "incompatible firmware",
    "invalid location",
    "invalid GPU state",
    "out of sync",
];

/// `None` for a GPU that has no fabric to register with.
pub fn read(gpu: Gpu, notes: &mut Notes) -> Option<Fabric> {
    let info = notes.call("fabric", gpu.fabric_info())?;
    let state = decode_state(info.state)?;
    let mut nvlink = NvlinkFabric {
        state: state.into(),
        status_code: (state == RegistrationState::Completed).then_some(info.status),
        health: info
            .health_mask
            .map(|mask| decode_health(mask, info.health_summary)),
        ..NvlinkFabric::default()
    };
    // The ids mean something only once the registration has succeeded.
    if nvlink.status_code == Some(sys::nvmlReturn_enum_NVML_SUCCESS) {
        nvlink.clique_id = Some(info.clique_id);
        let cluster = Uuid::from_bytes(info.cluster_uuid);
        if !cluster.is_nil() {
            nvlink.cluster_uuid = cluster.to_string();
        }
    }
    Some(Fabric {
        nvlink: Some(nvlink),
        ..Fabric::default()
    })
}

fn decode_state(code: u8) -> Option<RegistrationState> {
    match u32::from(code) {
        sys::NVML_GPU_FABRIC_STATE_NOT_SUPPORTED => None,
        sys::NVML_GPU_FABRIC_STATE_NOT_STARTED => Some(RegistrationState::NotStarted),
        sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS => Some(RegistrationState::InProgress),
        sys::NVML_GPU_FABRIC_STATE_COMPLETED => Some(RegistrationState::Completed),
        _ => Some(RegistrationState::Unspecified),
    }
}

fn decode_health(mask: u32, summary: u8) -> FabricHealth {
    // Our summaries have the same numbers as NVML's.
    let summary = HealthSummary::try_from(i32::from(summary)).unwrap_or_default();
    FabricHealth {
        summary: summary.into(),
        raw_mask: mask,
        bandwidth_degraded: decode_flag(mask >> shift::BANDWIDTH_DEGRADED),
        route_recovery: decode_flag(mask >> shift::ROUTE_RECOVERY),
        route_unhealthy: decode_flag(mask >> shift::ROUTE_UNHEALTHY),
        access_timeout_recovery: decode_flag(mask >> shift::ACCESS_TIMEOUT_RECOVERY),
        partition_assigned: decode_flag(mask >> shift::PARTITION_ASSIGNED),
        manager_connected: decode_flag(mask >> shift::MANAGER_CONNECTED),
        capacity_limited: decode_capacity_limited(mask >> shift::CAPACITY),
        misconfiguration: decode_misconfiguration(mask >> shift::MISCONFIGURATION),
    }
}

fn decode_flag(bits: u32) -> Option<bool> {
    const FIELD: u32 = 0b11;
    const TRUE: u32 = 1;
    const FALSE: u32 = 2;
    match bits & FIELD {
        TRUE => Some(true),
        FALSE => Some(false),
        _ => None,
    }
}

fn decode_capacity_limited(bits: u32) -> Option<bool> {
    const FIELD: u32 = 0b111;
    const UNKNOWN: u32 = 0;
    const FULL_CAPACITY: u32 = 1;
    match bits & FIELD {
        UNKNOWN => None,
        capacity => Some(capacity != FULL_CAPACITY),
    }
}

fn decode_misconfiguration(bits: u32) -> String {
    const FIELD: u32 = 0b1111;
    let code = bits & FIELD;
    match MISCONFIGURATIONS.get(code as usize) {
        Some(&meaning) => meaning.into(),
        None => format!("code {code}"),
    }
}

/// `None` for a board outside a rack, which answers with zeros.
pub fn read_rack_position(gpu: Gpu, notes: &mut Notes) -> Option<RackPosition> {
    let info = notes.call("platform", gpu.platform_info())?;
    let chassis_serial = c_text(&info.chassisSerialNumber);
    if chassis_serial.is_empty() && info.slotNumber == 0 {
        return None;
    }
    Some(RackPosition {
        chassis_serial,
        slot: known_number(info.slotNumber),
        tray: known_number(info.trayIndex),
        host: known_number(info.hostId),
    })
}

/// A byte of all ones means that the number is unknown.
fn known_number(byte: u8) -> Option<u32> {
    (byte != u8::MAX).then_some(byte.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_mask_is_not_zero() {
        let healthy = decode_health(0x1aa, 1);
        assert_eq!(healthy.bandwidth_degraded, Some(false));
        assert_eq!(healthy.route_unhealthy, Some(false));
        assert_eq!(healthy.summary(), HealthSummary::Healthy);
        assert_eq!(healthy.misconfiguration, "none");
        assert_eq!(decode_health(0, 0), FabricHealth::default());
        assert_eq!(decode_health(0x4a9, 2).misconfiguration, "no partition");
    }

    #[test]
    fn the_newest_bits_are_decoded() {
        let health = decode_health(1 << 12 | 2 << 14 | 3 << 18, 0);
        assert_eq!(health.partition_assigned, Some(true));
        assert_eq!(health.manager_connected, Some(false));
        assert_eq!(health.capacity_limited, Some(true));
    }
}
