//! A warning that a flood must not turn into a flood of log lines.

use std::fmt;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct RareWarning {
    logged_at: Option<Instant>,
}

impl RareWarning {
    pub(super) fn log(&mut self, message: fmt::Arguments) {
        if self.logged_at.is_none_or(|at| at.elapsed() >= INTERVAL) {
            self.logged_at = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}
