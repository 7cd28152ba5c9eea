//! The faults that hold a GPU's clocks down, once they have lasted.

use gputopo_proto::v1::{Slowdown, Throttle, ThrottleReason};

/// A healthy GPU touches its limits for a moment, and a hot one gets under them for a moment.
const LASTING_MS: u64 = 10_000;

/// A yes or no that changes only when the opposite has been seen for a while.
#[derive(Default)]
struct Steady {
    is_on: bool,
    contradicted_since_ms: Option<u64>,
}

impl Steady {
    fn note(&mut self, is_on: bool, now_ms: u64) {
        if is_on == self.is_on {
            self.contradicted_since_ms = None;
        } else if now_ms - *self.contradicted_since_ms.get_or_insert(now_ms) >= LASTING_MS {
            self.is_on = is_on;
            self.contradicted_since_ms = None;
        }
    }
}

#[derive(Default)]
pub struct Slowdowns {
    heat: Steady,
    power_brake: Steady,
    noted_ms: u64,
}

impl Slowdowns {
    pub fn note(&mut self, throttle: &Throttle, now_ms: u64) {
        let is_hot = throttle.reasons().any(|reason| {
            matches!(
                reason,
                ThrottleReason::Thermal | ThrottleReason::HardwareThermal
            )
        });
        let is_braked = throttle
            .reasons()
            .any(|reason| reason == ThrottleReason::PowerBrake);
        self.noted_ms = now_ms;
        self.heat.note(is_hot, now_ms);
        self.power_brake.note(is_braked, now_ms);
    }

    /// The value for `Device.slowdowns`. It describes the present, so it lapses when the readings stop.
    pub fn lasting(&mut self, now_ms: u64) -> Vec<i32> {
        if now_ms - self.noted_ms > LASTING_MS {
            *self = Self::default();
        }
        let heat = self.heat.is_on.then_some(Slowdown::Heat);
        let power_brake = self.power_brake.is_on.then_some(Slowdown::PowerBrake);
        heat.into_iter().chain(power_brake).map(i32::from).collect()
    }
}
