//! Readings that move. Each GPU's load is a slow wave, and its totals are the wave's integral, so
//! readings need no state.

use gputopo_proto::v1::{
    Clocks, Device, DeviceStatus, DeviceTelemetry, EccCounters, EnergyCounters, ErrorCounters,
    Link, LinkTelemetry, MemoryUse, PcieTelemetry, Power, Temperatures, Throttle, ThrottleReason,
    TrafficCounters, TrafficRates, Utilization, Vendor,
};
use gputopo_shared::topology::wiring::is_up;

use super::machine::Symptoms;
use super::presets::Preset;

const MEAN_LOAD: f64 = 0.55;
const SWING: f64 = 0.44;
const SLOWEST_RADIANS_PER_SECOND: f64 = 0.15;
const SPREAD_RADIANS_PER_SECOND: f64 = 0.2;
/// Above this load, a GPU is at its power limit.
const CAPPED_LOAD: f64 = 0.95;
const CAPPED_LOSS_MHZ: u32 = 150;
const OVERHEATED_MHZ: u32 = 345;
const OVERHEATED_CELSIUS: f64 = 91.0;
const IDLE_CELSIUS: f64 = 33.0;
const FULL_LOAD_RISE_CELSIUS: f64 = 40.0;
const HOTSPOT_LEAD_CELSIUS: f64 = 8.0;
const MEMORY_LEAD_CELSIUS: f64 = 5.0;
const BYTES_PER_MIB: u64 = 1 << 20;
const RESERVED_BYTES: u64 = 480 * BYTES_PER_MIB;
/// The share of its limit that memory or a link reaches at full load.
const PEAK_USE: f64 = 0.6;
const RECEIVED_PER_SENT: f64 = 0.9;
const PEAK_PCIE_BYTES_PER_SECOND: f64 = 1e9;

/// One GPU at one moment.
struct Moment {
    seconds: f64,
    /// From 0 to 1.
    load: f64,
    /// The integral of the load.
    loaded_seconds: f64,
    is_amd: bool,
    symptoms: Symptoms,
}

pub fn readings(gpu: &Device, preset: Preset, symptoms: Symptoms, now_ms: u64) -> DeviceTelemetry {
    let header = DeviceTelemetry {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        status: gpu.status,
        problems: gpu.problems.clone(),
        ..DeviceTelemetry::default()
    };
    if gpu.status() != DeviceStatus::Ok {
        return header;
    }
    let moment = Moment::of(gpu, symptoms, now_ms);
    let links = gpu.links.iter().filter(|link| is_up(link));
    let mut links: Vec<LinkTelemetry> = links.map(|link| moment.link(link)).collect();
    if let Some(errors) = links.first_mut().and_then(|first| first.errors.as_mut()) {
        errors.recoveries = Some(symptoms.link_recoveries);
    }
    DeviceTelemetry {
        age_ms: Some(0),
        utilization: Some(Utilization {
            gpu_percent: Some((100.0 * moment.load) as u32),
            memory_percent: Some((100.0 * PEAK_USE * moment.load) as u32),
        }),
        memory: Some(moment.memory(gpu)),
        power: Some(moment.power(preset)),
        temperatures: Some(moment.temperatures()),
        clocks: Some(moment.clocks(preset)),
        throttle: Some(Throttle {
            reasons: moment
                .throttle_reason()
                .into_iter()
                .map(i32::from)
                .collect(),
        }),
        ecc: Some(EccCounters {
            corrected: Some(0),
            uncorrected: Some(symptoms.uncorrected_errors),
        }),
        pcie: Some(moment.pcie()),
        links,
        ..header
    }
}

impl Moment {
    fn of(gpu: &Device, symptoms: Symptoms, now_ms: u64) -> Self {
        let seconds = now_ms as f64 / 1000.0;
        let mut random = fastrand::Rng::with_seed(gpu.serial.parse().unwrap_or_default());
        let radians_per_second =
            SLOWEST_RADIANS_PER_SECOND + SPREAD_RADIANS_PER_SECOND * random.f64();
        let angle = radians_per_second * seconds + std::f64::consts::TAU * random.f64();
        Self {
            seconds,
            load: MEAN_LOAD + SWING * angle.sin(),
            loaded_seconds: MEAN_LOAD * seconds - SWING * angle.cos() / radians_per_second,
            is_amd: gpu.vendor() == Vendor::Amd,
            symptoms,
        }
    }

    /// From half of the memory to nine tenths.
    fn memory(&self, gpu: &Device) -> MemoryUse {
        let used_mib = (gpu.memory_total_bytes() / BYTES_PER_MIB) as f64 * (0.5 + 0.4 * self.load);
        MemoryUse {
            used_bytes: Some(used_mib as u64 * BYTES_PER_MIB),
            total_bytes: gpu.memory_total_bytes,
            reserved_bytes: (!self.is_amd).then_some(RESERVED_BYTES),
        }
    }

    fn power(&self, preset: Preset) -> Power {
        let (idle_watts, mut limit_watts) = preset.spec().idle_and_limit_watts;
        let full_range_watts = limit_watts - idle_watts;
        if self.symptoms.has_low_power_limit {
            limit_watts /= 2.0;
        }
        let range_watts = limit_watts - idle_watts;
        // A total that fell when the limit did would pass for a reset.
        let joules = idle_watts * self.seconds + full_range_watts * self.loaded_seconds;
        Power {
            draw_watts: Some((idle_watts + range_watts * self.load).round()),
            limit_watts: Some(limit_watts),
            energy: Some(EnergyCounters {
                millijoules: (1000.0 * joules) as u64,
            }),
        }
    }

    fn temperatures(&self) -> Temperatures {
        let celsius = if self.symptoms.is_overheating {
            OVERHEATED_CELSIUS
        } else {
            (IDLE_CELSIUS + FULL_LOAD_RISE_CELSIUS * self.load).round()
        };
        Temperatures {
            gpu_celsius: (!self.is_amd).then_some(celsius as f32),
            hotspot_celsius: self
                .is_amd
                .then_some((celsius + HOTSPOT_LEAD_CELSIUS) as f32),
            memory_celsius: Some((celsius + MEMORY_LEAD_CELSIUS) as f32),
        }
    }

    fn throttle_reason(&self) -> Option<ThrottleReason> {
        if self.symptoms.is_overheating {
            Some(ThrottleReason::HardwareThermal)
        } else {
            (self.load > CAPPED_LOAD).then_some(ThrottleReason::PowerCap)
        }
    }

    fn clocks(&self, preset: Preset) -> Clocks {
        let (peak_mhz, memory_mhz) = preset.spec().compute_and_memory_mhz;
        let compute_mhz = match self.throttle_reason() {
            None => peak_mhz,
            Some(ThrottleReason::PowerCap) => peak_mhz - CAPPED_LOSS_MHZ,
            Some(_) => OVERHEATED_MHZ,
        };
        Clocks {
            compute_mhz: Some(compute_mhz),
            memory_mhz: Some(memory_mhz),
        }
    }

    fn rates(&self, peak_bytes_per_second: f64) -> TrafficRates {
        let sent = peak_bytes_per_second * self.load;
        TrafficRates {
            tx_bytes_per_second: sent as f32,
            rx_bytes_per_second: (RECEIVED_PER_SENT * sent) as f32,
        }
    }

    /// AMD's driver gives only the sum of both directions.
    fn pcie(&self) -> PcieTelemetry {
        let rates = self.rates(PEAK_PCIE_BYTES_PER_SECOND);
        PcieTelemetry {
            rates: (!self.is_amd).then_some(rates),
            combined_bytes_per_second: self
                .is_amd
                .then_some(rates.tx_bytes_per_second + rates.rx_bytes_per_second),
            errors: Some(ErrorCounters {
                replays: Some(0),
                ..ErrorCounters::default()
            }),
        }
    }

    fn link(&self, link: &Link) -> LinkTelemetry {
        let peak_bytes_per_second = PEAK_USE * link.nominal_bytes_per_second() as f64;
        let sent_bytes = peak_bytes_per_second * self.loaded_seconds;
        let no_errors = ErrorCounters {
            replays: Some(0),
            recoveries: Some(0),
            corruptions: Some(0),
        };
        LinkTelemetry {
            index: link.index,
            traffic: Some(TrafficCounters {
                tx_bytes: sent_bytes as u64,
                rx_bytes: (RECEIVED_PER_SENT * sent_bytes) as u64,
            }),
            rates: Some(self.rates(peak_bytes_per_second)),
            errors: (!self.is_amd).then_some(no_errors),
        }
    }
}
