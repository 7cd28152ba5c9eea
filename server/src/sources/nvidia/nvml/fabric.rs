//! Registration with the fabric manager, and the GPU's place in its rack.

use gputopo_proto::v1::{
    Fabric, FabricHealth, HealthSummary, NvlinkFabric, RackPosition, RegistrationState,
};
use uuid::Uuid;

use super::raw::Gpu;
use crate::sources::bytes::c_text;
use crate::sources::notes::Notes;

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

const FULL_CAPACITY: u32 = 1;

pub fn read(gpu: Gpu, notes: &mut Notes) -> Option<Fabric> {
    let info = notes.call("fabric", gpu.fabric_info())?;
    let state = match info.state {
        0 => return None,
        1 => RegistrationState::NotStarted,
        2 => RegistrationState::InProgress,
        3 => RegistrationState::Completed,
        _ => RegistrationState::Unspecified,
    };
    let status_code = (state == RegistrationState::Completed).then_some(info.status);
    let succeeded = status_code == Some(0);
    let cluster =
        Some(Uuid::from_bytes(info.cluster_uuid)).filter(|uuid| succeeded && !uuid.is_nil());
    let nvlink = NvlinkFabric {
        state: state.into(),
        status_code,
        cluster_uuid: cluster.map(|uuid| uuid.to_string()).unwrap_or_default(),
        clique_id: succeeded.then_some(info.clique_id),
        health: info
            .health_mask
            .map(|mask| decode_health(mask, info.health_summary)),
    };
    Some(Fabric {
        nvlink: Some(nvlink),
        ..Fabric::default()
    })
}

fn decode_health(mask: u32, summary: u8) -> FabricHealth {
    let flag = |shift: u32| match mask >> shift & 3 {
        1 => Some(true),
        2 => Some(false),
        _ => None,
    };
    let misconfiguration = mask >> 8 & 0xf;
    FabricHealth {
        summary: HealthSummary::try_from(i32::from(summary))
            .unwrap_or_default()
            .into(),
        raw_mask: mask,
        bandwidth_degraded: flag(0),
        route_recovery: flag(2),
        route_unhealthy: flag(4),
        access_timeout_recovery: flag(6),
        partition_assigned: flag(12),
        manager_connected: flag(14),
        capacity_limited: match mask >> 18 & 7 {
            0 => None,
            FULL_CAPACITY => Some(false),
            _ => Some(true),
        },
        misconfiguration: MISCONFIGURATIONS
            .get(misconfiguration as usize)
            .map_or_else(
                || format!("code {misconfiguration}"),
                |text| text.to_string(),
            ),
    }
}

pub fn read_rack_position(gpu: Gpu, notes: &mut Notes) -> Option<RackPosition> {
    let info = notes.call("platform", gpu.platform_info())?;
    let number = |byte: u8| (byte != u8::MAX).then_some(u32::from(byte));
    let position = RackPosition {
        chassis_serial: c_text(&info.chassisSerialNumber),
        slot: number(info.slotNumber),
        tray: number(info.trayIndex),
        host: number(info.hostId),
    };
    // Boards outside a rack answer with zeros.
    (!position.chassis_serial.is_empty() || info.slotNumber != 0).then_some(position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_mask_is_not_zero() {
        let healthy = decode_health(0x1aa, 1);
        assert_eq!(
            (healthy.bandwidth_degraded, healthy.route_unhealthy),
            (Some(false), Some(false))
        );
        assert_eq!(
            (healthy.summary(), healthy.misconfiguration.as_str()),
            (HealthSummary::Healthy, "none")
        );
        assert_eq!(decode_health(0, 0), FabricHealth::default());
        assert_eq!(decode_health(0x4a9, 2).misconfiguration, "no partition");
    }

    #[test]
    fn the_newest_bits_are_decoded() {
        let health = decode_health(1 << 12 | 2 << 14 | 3 << 18, 0);
        assert_eq!(
            [
                health.partition_assigned,
                health.manager_connected,
                health.capacity_limited
            ],
            [Some(true), Some(false), Some(true)]
        );
    }
}
