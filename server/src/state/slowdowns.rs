//! The faults that hold a GPU's clocks down, once they have lasted.

use gputopo_proto::v1::{DeviceTelemetry, Slowdown, ThrottleReason};

use super::pcie_load::is_busy;

/// A healthy GPU touches its limits for a moment, and a hot one gets under them for a moment.
const LASTING_MS: u64 = 10_000;

/// A yes or no that changes only when the opposite has had the upper hand for a while.
#[derive(Default)]
struct Steady {
    is_on: bool,
    /// It rises while the sign is there, and falls while it is not.
    level_ms: u64,
    had_sign: bool,
}

impl Steady {
    fn note(&mut self, has_sign: bool, elapsed_ms: u64) {
        self.level_ms = if std::mem::replace(&mut self.had_sign, has_sign) {
            (self.level_ms + elapsed_ms).min(LASTING_MS)
        } else {
            self.level_ms.saturating_sub(elapsed_ms)
        };
        self.is_on = self.level_ms == LASTING_MS || (self.is_on && self.level_ms > 0);
    }
}

#[derive(Default)]
pub struct Slowdowns {
    heat: Steady,
    severe_heat: Steady,
    power_brake: Steady,
    hardware: Steady,
    cool_under_load: Steady,
    highest_mhz: u32,
    /// `None` before the first readings.
    noted_ms: Option<u64>,
    watched_ms: u64,
}

impl Slowdowns {
    pub fn note(&mut self, readings: &DeviceTelemetry, now_ms: u64) {
        let Some(throttle) = &readings.throttle else {
            return;
        };
        let reasons: Vec<ThrottleReason> = throttle.reasons().collect();
        let clock_mhz = readings.clocks.and_then(|clocks| clocks.compute_mhz);
        self.highest_mhz = self.highest_mhz.max(clock_mhz.unwrap_or(0));
        let is_halved =
            is_busy(readings) && clock_mhz.is_some_and(|mhz| mhz <= self.highest_mhz / 2);
        let is_cut = reasons.contains(&ThrottleReason::HardwareThermal);
        let is_hot = is_cut || reasons.contains(&ThrottleReason::Thermal);

        let elapsed_ms = self
            .noted_ms
            .replace(now_ms)
            .map_or(0, |before_ms| now_ms - before_ms);
        self.watched_ms += elapsed_ms;
        self.heat.note(is_hot, elapsed_ms);
        self.severe_heat
            .note(is_cut || (is_hot && is_halved), elapsed_ms);
        self.power_brake
            .note(reasons.contains(&ThrottleReason::PowerBrake), elapsed_ms);
        self.hardware.note(
            reasons.contains(&ThrottleReason::HardwareSlowdown),
            elapsed_ms,
        );
        // A GPU that gives no load, as under MIG, can show no more than that it is cool.
        let may_be_busy = is_busy(readings) || readings.utilization.is_none();
        self.cool_under_load
            .note(may_be_busy && !is_hot, elapsed_ms);
    }

    /// Whether there have been readings for long enough to know of any slowdown.
    pub fn are_known(&self) -> bool {
        self.watched_ms >= LASTING_MS
    }

    pub fn is_cool_under_load(&self) -> bool {
        self.cool_under_load.is_on
    }

    /// The value for `Device.slowdowns`. Without fresh readings it is empty, and no longer known.
    pub fn lasting(&mut self, now_ms: u64) -> Vec<i32> {
        if self
            .noted_ms
            .is_some_and(|noted_ms| now_ms - noted_ms > LASTING_MS)
        {
            *self = Self::default();
        }
        let mut slowdowns = Vec::new();
        if self.severe_heat.is_on {
            slowdowns.push(Slowdown::SevereHeat);
        } else if self.heat.is_on {
            slowdowns.push(Slowdown::Heat);
        }
        if self.power_brake.is_on {
            slowdowns.push(Slowdown::PowerBrake);
        }
        // The driver gives this reason beside the two that explain it.
        if self.hardware.is_on && !self.severe_heat.is_on && !self.power_brake.is_on {
            slowdowns.push(Slowdown::Hardware);
        }
        slowdowns.into_iter().map(i32::from).collect()
    }
}
