//! The time, as the memory is told it.

/// One moment, on both of the agent's clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    pub uptime_ms: u64,
    pub unix_ms: u64,
}
