//! Turns a driver's totals, which reset and wrap, into totals that never fall and into rates.

use std::collections::HashMap;

use gputopo_proto::v1::{Aspect, Cause, DeviceTelemetry, ErrorCounters, ErrorKind, TrafficRates};

use crate::sources::notes::problem;

/// No link or GPU comes near these, so a faster rise is a glitch.
const MAX_LINK_BYTES_PER_SECOND: f64 = 250e9;
const MAX_MILLIJOULES_PER_SECOND: f64 = 10e6;
/// Drivers update their totals in steps, so a rise may cover this much more time than has passed.
const STEP_SECONDS: f64 = 0.2;

/// A kind of error, and its link if it has one.
pub type Errors = (ErrorKind, Option<u32>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counter {
    Energy,
    Sent { link: u32 },
    Received { link: u32 },
    Errors(Errors),
}

struct Last {
    raw: u64,
    total: u64,
    at_us: u64,
}

#[derive(Default)]
pub struct Counters {
    last: HashMap<Counter, Last>,
    /// True when a total of the sample under way rose too fast to be true.
    saw_a_leap: bool,
}

impl Counters {
    /// Replaces `value` with our total. Gives the rise and the seconds that it took, unless this is
    /// the first reading or the driver's total jumped. What happened across a jump is unknown, and
    /// is not counted.
    fn advance(
        &mut self,
        counter: Counter,
        value: &mut u64,
        at_us: u64,
        max_per_second: f64,
    ) -> Option<(u64, f64)> {
        let raw = *value;
        let last = self.last.entry(counter).or_insert(Last {
            raw,
            total: raw,
            at_us,
        });
        let seconds = at_us.saturating_sub(last.at_us) as f64 / 1e6;
        let rise = raw.checked_sub(last.raw).filter(|rise| {
            seconds > 0.0 && *rise as f64 <= max_per_second * (seconds + STEP_SECONDS)
        });
        self.saw_a_leap |= rise.is_none() && raw > last.raw;
        *last = Last {
            raw,
            total: last.total.saturating_add(rise.unwrap_or(0)),
            at_us,
        };
        *value = last.total;
        rise.map(|rise| (rise, seconds))
    }

    /// Rewrites the totals in `readings`, adds rates, and gives the errors that are new.
    pub fn update(&mut self, readings: &mut DeviceTelemetry, at_us: u64) -> Vec<(Errors, u64)> {
        if let Some(energy) = readings
            .power
            .as_mut()
            .and_then(|power| power.energy.as_mut())
        {
            self.advance(
                Counter::Energy,
                &mut energy.millijoules,
                at_us,
                MAX_MILLIJOULES_PER_SECOND,
            );
        }
        for entry in &mut readings.links {
            let (link, Some(traffic)) = (entry.index, &mut entry.traffic) else {
                continue;
            };
            let mut rate = |counter, value| {
                self.advance(counter, value, at_us, MAX_LINK_BYTES_PER_SECOND)
                    .map(|(bytes, seconds)| (bytes as f64 / seconds) as f32)
            };
            let rates = rate(Counter::Sent { link }, &mut traffic.tx_bytes)
                .zip(rate(Counter::Received { link }, &mut traffic.rx_bytes));
            entry.rates = rates.map(|(tx_bytes_per_second, rx_bytes_per_second)| TrafficRates {
                tx_bytes_per_second,
                rx_bytes_per_second,
            });
        }

        if std::mem::take(&mut self.saw_a_leap) {
            let detail = "a total rose faster than the hardware can, and that rise is not counted";
            readings
                .problems
                .push(problem(Aspect::Telemetry, Cause::Malformed, detail));
        }

        let mut totals: Vec<(Errors, &mut Option<u64>)> = Vec::new();
        if let Some(ecc) = &mut readings.ecc {
            totals.push(((ErrorKind::EccCorrected, None), &mut ecc.corrected));
            totals.push(((ErrorKind::EccUncorrected, None), &mut ecc.uncorrected));
        }
        if let Some(errors) = readings.pcie.as_mut().and_then(|pcie| pcie.errors.as_mut()) {
            totals.push(((ErrorKind::PcieReplay, None), &mut errors.replays));
        }
        for entry in &mut readings.links {
            let (
                link,
                Some(ErrorCounters {
                    replays,
                    recoveries,
                    corruptions,
                }),
            ) = (Some(entry.index), &mut entry.errors)
            else {
                continue;
            };
            totals.extend([
                ((ErrorKind::LinkReplay, link), replays),
                ((ErrorKind::LinkRecovery, link), recoveries),
                ((ErrorKind::LinkCorruption, link), corruptions),
            ]);
        }
        let new_errors = |(errors, value): (Errors, &mut Option<u64>)| {
            let (rise, _) = self.advance(
                Counter::Errors(errors),
                value.as_mut()?,
                at_us,
                f64::INFINITY,
            )?;
            (rise > 0).then_some((errors, rise))
        };
        totals.into_iter().filter_map(new_errors).collect()
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{LinkTelemetry, TrafficCounters};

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
