//! How the units of one collector are doing.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::Instant;

use super::STALE_AFTER_MS;
use super::handle::Trouble;
use crate::sources::notes::is_worth_retrying;
use crate::sources::protocol::Report;

/// How well a collector does. The greater standing is the better one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    healthy_units: usize,
    /// Fewer is better: a collector that no longer lists a lost GPU has let go of it, which the
    /// GPU's reset needs.
    units: Reverse<usize>,
}

impl Standing {
    pub fn new(healthy_units: usize, units: usize) -> Self {
        Self {
            healthy_units,
            units: Reverse(units),
        }
    }
}

#[derive(Clone)]
struct Unit {
    /// When it last answered well or, before that, when its collector opened.
    healthy_at: Instant,
    has_reported: bool,
}

pub struct Units {
    all: Vec<Unit>,
    second_try_may_get_more: bool,
}

impl Units {
    pub fn new(count: usize) -> Self {
        let unit = Unit {
            healthy_at: Instant::now(),
            has_reported: false,
        };
        Self {
            all: vec![unit; count],
            second_try_may_get_more: false,
        }
    }

    pub fn note(&mut self, report: &Report) -> Result<(), Trouble> {
        let Some(unit) = self.all.get_mut(report.unit as usize) else {
            return Err(Trouble::HungUp);
        };
        unit.has_reported = true;
        if !report.wants_restart {
            unit.healthy_at = Instant::now();
        }
        for addition in &report.additions {
            self.second_try_may_get_more |= addition.problems.iter().any(is_worth_retrying);
        }
        Ok(())
    }

    pub fn have_all_reported(&self) -> bool {
        self.all.iter().all(|unit| unit.has_reported)
    }

    /// Whether a report held a failure that a second try might not meet.
    pub fn second_try_may_get_more(&self) -> bool {
        self.second_try_may_get_more
    }

    /// The longest time that any unit has now gone without a good answer.
    pub fn longest_trouble(&self) -> Duration {
        let troubles = self.all.iter().map(|unit| unit.healthy_at.elapsed());
        troubles.max().unwrap_or_default()
    }

    pub fn count_healthy(&self) -> usize {
        let stale_after = Duration::from_millis(STALE_AFTER_MS);
        self.all
            .iter()
            .filter(|unit| unit.healthy_at.elapsed() < stale_after)
            .count()
    }

    pub fn standing(&self) -> Standing {
        Standing::new(self.count_healthy(), self.all.len())
    }
}
