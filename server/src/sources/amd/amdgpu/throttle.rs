//! Why an AMD GPU runs below its full clocks.

use gputopo_proto::v1::{Throttle, ThrottleReason};

use super::gpu_metrics::{Metric, Metrics};

/// Older firmware gives the `SMU_THROTTLER_*` bits. These are their groups, and what each means.
const REASON_BITS: [(u64, ThrottleReason); 5] = [
    (0xffff, ThrottleReason::PowerCap),
    (0xffff << 16, ThrottleReason::CurrentLimit),
    (0xfff << 32, ThrottleReason::Thermal),
    (0xf << 44, ThrottleReason::HardwareThermal),
    (0xffff << 48, ThrottleReason::Unspecified),
];

/// Newer firmware counts the cycles that were throttled. These are its counts, and what each means.
const REASON_COUNTS: [(Metric, ThrottleReason); 5] = [
    (Metric::ProchotCycles, ThrottleReason::HardwareThermal),
    (Metric::PowerLimitCycles, ThrottleReason::PowerCap),
    (Metric::SocketHotCycles, ThrottleReason::Thermal),
    (Metric::RegulatorHotCycles, ThrottleReason::Thermal),
    (Metric::MemoryHotCycles, ThrottleReason::Thermal),
];

/// The firmware's counts at one moment.
#[derive(Clone, Copy)]
struct Cycles {
    all: u64,
    /// These are in the order of `REASON_COUNTS`.
    throttled: [Option<u64>; REASON_COUNTS.len()],
}

/// Keeps the last counts, because a reason holds when its count has risen.
#[derive(Default)]
pub struct ThrottleMeter {
    last: Option<Cycles>,
}

impl ThrottleMeter {
    pub fn read(&mut self, metrics: &Metrics) -> Option<Throttle> {
        let mut throttle = match metrics.get(Metric::ThrottleBits) {
            Some(bits) => from_bits(bits),
            None => self.compare_counts(metrics)?,
        };
        throttle.reasons.dedup();
        Some(throttle)
    }

    /// `None` unless the firmware has counted some cycles since the last call.
    fn compare_counts(&mut self, metrics: &Metrics) -> Option<Throttle> {
        let now = Cycles {
            all: metrics.get(Metric::Cycles)?,
            throttled: REASON_COUNTS.map(|(metric, _)| metrics.get(metric)),
        };
        let before = self.last.replace(now)?;
        if now.all <= before.all {
            return None;
        }
        let mut throttle = Throttle::default();
        for (position, (_, reason)) in REASON_COUNTS.into_iter().enumerate() {
            if let Some(count_before) = before.throttled[position]
                && let Some(count_now) = now.throttled[position]
                && count_now > count_before
            {
                throttle.push_reasons(reason);
            }
        }
        Some(throttle)
    }
}

fn from_bits(bits: u64) -> Throttle {
    let mut throttle = Throttle::default();
    for (group, reason) in REASON_BITS {
        if bits & group != 0 {
            throttle.push_reasons(reason);
        }
    }
    throttle
}
