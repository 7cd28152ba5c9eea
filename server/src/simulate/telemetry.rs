//! Readings that move. Each GPU's load is a slow wave, so totals are its integral, and a node needs
//! no state and no work while nobody is subscribed.

use std::sync::Arc;

use gputopo_proto::v1::*;
use gputopo_shared::topology::wiring::is_up;

use super::presets::Preset;
use crate::hub::Hub;

const MEAN_LOAD: f64 = 0.55;
const SWING: f64 = 0.44;

pub async fn run(hub: Arc<Hub>, preset: Preset) {
    loop {
        while hub.pace.is_idle() {
            hub.pace.changed().await;
        }
        // Boxed, so that an idle node holds none of its state.
        Box::pin(serve_subscribers(&hub, preset)).await;
        // The next subscriber must wait for a new sample, and not get this old one.
        hub.sample.send_replace(Arc::default());
    }
}

async fn serve_subscribers(hub: &Hub, preset: Preset) {
    let mut at_ms = hub.clock.uptime_ms();
    while !hub.pace.is_idle() {
        let readings = |gpu| readings(gpu, preset, at_ms as f64 / 1000.0);
        hub.publish_sample(
            at_ms,
            hub.topology().node().devices.iter().map(readings).collect(),
        );
        while tokio::time::timeout_at(
            hub.clock.instant_at(hub.pace.next_due_ms(at_ms, 1000)),
            hub.pace.changed(),
        )
        .await
        .is_ok()
        {}
        at_ms = hub.clock.uptime_ms();
    }
}

fn readings(gpu: &Device, preset: Preset, seconds: f64) -> DeviceTelemetry {
    let header = DeviceTelemetry {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        status: gpu.status,
        problems: gpu.problems.clone(),
        ..Default::default()
    };
    if gpu.status() != DeviceStatus::Ok {
        return header;
    }
    let mut random = fastrand::Rng::with_seed(gpu.serial.parse().unwrap_or_default());
    let (radians_per_second, phase) = (0.15 + 0.2 * random.f64(), 7.0 * random.f64());
    let angle = radians_per_second * seconds + phase;
    let load = MEAN_LOAD + SWING * angle.sin();
    let loaded_seconds = MEAN_LOAD * seconds - SWING * angle.cos() / radians_per_second;

    let (spec, is_amd) = (preset.spec(), gpu.vendor() == Vendor::Amd);
    let ((idle_watts, limit_watts), (compute_mhz, memory_mhz)) =
        (spec.idle_and_limit_watts, spec.compute_and_memory_mhz);
    let is_capped = load > 0.95;
    let celsius = |idle: f64| Some((idle + 40.0 * load).round() as f32);
    let rates = |peak: f64| TrafficRates {
        tx_bytes_per_second: (peak * load) as f32,
        rx_bytes_per_second: (0.9 * peak * load) as f32,
    };
    let link = |link: &Link| {
        let peak = 0.6 * link.nominal_bytes_per_second() as f64;
        LinkTelemetry {
            index: link.index,
            traffic: Some(TrafficCounters {
                tx_bytes: (peak * loaded_seconds) as u64,
                rx_bytes: (0.9 * peak * loaded_seconds) as u64,
            }),
            rates: Some(rates(peak)),
            errors: (!is_amd).then_some(ErrorCounters {
                replays: Some(0),
                recoveries: Some(0),
                corruptions: Some(0),
            }),
        }
    };
    DeviceTelemetry {
        age_ms: Some(0),
        utilization: Some(Utilization {
            gpu_percent: Some((100.0 * load) as u32),
            memory_percent: Some((60.0 * load) as u32),
        }),
        memory: Some(MemoryUse {
            used_bytes: Some(((spec.memory_mib as f64 * (0.5 + 0.4 * load)) as u64) << 20),
            total_bytes: gpu.memory_total_bytes,
            reserved_bytes: (!is_amd).then_some(480 << 20),
        }),
        power: Some(Power {
            draw_watts: Some((idle_watts + (limit_watts - idle_watts) * load).round()),
            limit_watts: Some(limit_watts),
            energy: Some(EnergyCounters {
                millijoules: (1000.0
                    * (idle_watts * seconds + (limit_watts - idle_watts) * loaded_seconds))
                    as u64,
            }),
        }),
        temperatures: Some(Temperatures {
            gpu_celsius: celsius(33.0).filter(|_| !is_amd),
            hotspot_celsius: celsius(41.0).filter(|_| is_amd),
            memory_celsius: celsius(38.0),
        }),
        clocks: Some(Clocks {
            compute_mhz: Some(compute_mhz - if is_capped { 150 } else { 0 }),
            memory_mhz: Some(memory_mhz),
        }),
        throttle: Some(Throttle {
            reasons: is_capped
                .then_some(ThrottleReason::PowerCap.into())
                .into_iter()
                .collect(),
        }),
        ecc: Some(EccCounters {
            corrected: Some(0),
            uncorrected: Some(0),
        }),
        pcie: Some(PcieTelemetry {
            rates: (!is_amd).then(|| rates(1e9)),
            combined_bytes_per_second: is_amd.then_some((2e9 * load) as f32),
            errors: Some(ErrorCounters {
                replays: Some(0),
                ..Default::default()
            }),
        }),
        links: gpu
            .links
            .iter()
            .filter(|link| is_up(link))
            .map(link)
            .collect(),
        ..header
    }
}
