//! Turns a driver's totals, which reset and wrap, into totals that never fall and into rates.

use std::collections::HashMap;

use gputopo_proto::v1::{Aspect, Cause, DeviceTelemetry, LinkTelemetry, TrafficRates};

use super::errors::ErrorSeries;
use crate::sources::notes::problem;

/// No link or GPU comes near these, so a faster rise is a glitch.
const MAX_LINK_BYTES_PER_SECOND: f64 = 250e9;
const MAX_MILLIJOULES_PER_SECOND: f64 = 10e6;
/// Drivers update their totals in steps, so a rise may cover this much more time than has passed.
const STEP_SECONDS: f64 = 0.2;
const MICROSECONDS_PER_SECOND: f64 = 1e6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counter {
    Energy,
    Sent { link: u32 },
    Received { link: u32 },
    Errors(ErrorSeries),
}

impl Counter {
    fn max_per_second(self) -> f64 {
        match self {
            Self::Energy => MAX_MILLIJOULES_PER_SECOND,
            Self::Sent { .. } | Self::Received { .. } => MAX_LINK_BYTES_PER_SECOND,
            Self::Errors(_) => f64::INFINITY,
        }
    }
}

struct Last {
    raw: u64,
    total: u64,
    at_us: u64,
}

struct Rise {
    amount: u64,
    seconds: f64,
}

impl Rise {
    fn per_second(&self) -> f32 {
        (self.amount as f64 / self.seconds) as f32
    }
}

pub struct NewErrors {
    pub series: ErrorSeries,
    pub count: u64,
}

/// The driver's own totals, as last read. They start again when it resets the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DriverTotals {
    pub corrected_errors: Option<u64>,
    pub uncorrected_errors: Option<u64>,
    pub energy_millijoules: Option<u64>,
}

#[derive(Default)]
pub struct Counters(HashMap<Counter, Last>);

impl Counters {
    pub fn driver_totals(&self) -> DriverTotals {
        DriverTotals {
            corrected_errors: self.raw(Counter::Errors(ErrorSeries::EccCorrected)),
            uncorrected_errors: self.raw(Counter::Errors(ErrorSeries::EccUncorrected)),
            energy_millijoules: self.raw(Counter::Energy),
        }
    }

    fn raw(&self, counter: Counter) -> Option<u64> {
        self.0.get(&counter).map(|last| last.raw)
    }

    /// Rewrites the totals in `readings`, adds rates, and gives the errors that are new.
    pub fn update(&mut self, readings: &mut DeviceTelemetry, at_us: u64) -> Vec<NewErrors> {
        let mut sample = Sample {
            last: &mut self.0,
            at_us,
            saw_a_leap: false,
            new_errors: Vec::new(),
        };
        if let Some(energy) = readings
            .power
            .as_mut()
            .and_then(|power| power.energy.as_mut())
        {
            sample.advance(Counter::Energy, &mut energy.millijoules);
        }
        if let Some(ecc) = &mut readings.ecc {
            sample.count(ErrorSeries::EccCorrected, &mut ecc.corrected);
            sample.count(ErrorSeries::EccUncorrected, &mut ecc.uncorrected);
        }
        if let Some(errors) = readings.pcie.as_mut().and_then(|pcie| pcie.errors.as_mut()) {
            sample.count(ErrorSeries::PcieReplay, &mut errors.replays);
        }
        for link in &mut readings.links {
            sample.update_link(link);
        }
        if sample.saw_a_leap {
            let detail = "a total rose faster than the hardware can, and that rise is not counted";
            readings
                .problems
                .push(problem(Aspect::Telemetry, Cause::Malformed, detail));
        }
        sample.new_errors
    }
}

/// One update under way.
struct Sample<'a> {
    last: &'a mut HashMap<Counter, Last>,
    at_us: u64,
    /// True when a total rose too fast to be true.
    saw_a_leap: bool,
    new_errors: Vec<NewErrors>,
}

impl Sample<'_> {
    /// Replaces `value` with our total. There is no rise for the first reading, nor where the driver's
    /// total jumped. What happened across a jump is unknown, and is not counted.
    fn advance(&mut self, counter: Counter, value: &mut u64) -> Option<Rise> {
        let raw = *value;
        let at_us = self.at_us;
        let last = self.last.entry(counter).or_insert(Last {
            raw,
            total: raw,
            at_us,
        });
        let seconds = at_us.saturating_sub(last.at_us) as f64 / MICROSECONDS_PER_SECOND;
        let largest_rise = counter.max_per_second() * (seconds + STEP_SECONDS);
        let amount = raw
            .checked_sub(last.raw)
            .filter(|amount| seconds > 0.0 && *amount as f64 <= largest_rise);
        self.saw_a_leap |= amount.is_none() && raw > last.raw;
        *value = last.total.saturating_add(amount.unwrap_or(0));
        *last = Last {
            raw,
            total: *value,
            at_us,
        };
        Some(Rise {
            amount: amount?,
            seconds,
        })
    }

    fn count(&mut self, series: ErrorSeries, total: &mut Option<u64>) {
        if let Some(total) = total
            && let Some(rise) = self.advance(Counter::Errors(series), total)
            && rise.amount > 0
        {
            self.new_errors.push(NewErrors {
                series,
                count: rise.amount,
            });
        }
    }

    fn update_link(&mut self, readings: &mut LinkTelemetry) {
        let link = readings.index;
        if let Some(traffic) = &mut readings.traffic {
            let sent = self.advance(Counter::Sent { link }, &mut traffic.tx_bytes);
            let received = self.advance(Counter::Received { link }, &mut traffic.rx_bytes);
            readings.rates = sent.zip(received).map(|(sent, received)| TrafficRates {
                tx_bytes_per_second: sent.per_second(),
                rx_bytes_per_second: received.per_second(),
            });
        }
        if let Some(errors) = &mut readings.errors {
            self.count(ErrorSeries::LinkReplay { link }, &mut errors.replays);
            self.count(ErrorSeries::LinkRecovery { link }, &mut errors.recoveries);
            self.count(
                ErrorSeries::LinkCorruption { link },
                &mut errors.corruptions,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::TrafficCounters;

    use super::*;

    /// (total, rate) for raw totals read a second apart.
    fn served(raw_totals: &[u64]) -> Vec<(u64, Option<f32>)> {
        let mut counters = Counters::default();
        let serve = |(raw, second): (&u64, u64)| {
            let traffic = Some(TrafficCounters {
                tx_bytes: *raw,
                rx_bytes: *raw,
            });
            let mut readings = DeviceTelemetry {
                links: vec![LinkTelemetry {
                    traffic,
                    ..Default::default()
                }],
                ..Default::default()
            };
            counters.update(&mut readings, second * 1_000_000);
            let link = readings.links[0];
            (
                link.traffic.unwrap().tx_bytes,
                link.rates.map(|rates| rates.tx_bytes_per_second),
            )
        };
        raw_totals.iter().zip(1..).map(serve).collect()
    }

    #[test]
    fn a_reset_gives_no_rate_and_no_fall() {
        assert_eq!(
            served(&[1000, 1500, 20, 120]),
            [
                (1000, None),
                (1500, Some(500.0)),
                (1500, None),
                (1600, Some(100.0))
            ]
        );
    }

    #[test]
    fn no_sequence_of_totals_gives_a_spike_or_a_fall() {
        let mut random = fastrand::Rng::with_seed(3);
        let raw: Vec<u64> = (0..2000)
            .map(|_| random.u64(..) >> random.u32(..64))
            .collect();
        let served = served(&raw);
        assert!(served.is_sorted_by_key(|(total, _)| *total));
        assert!(
            served
                .iter()
                .filter_map(|(_, rate)| *rate)
                .all(|rate| (0.0..=301e9).contains(&rate))
        );
    }
}
