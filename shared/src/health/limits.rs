//! The limits that both the rules and the agent's memory go by.

/// Corrected errors are routine. This many in five minutes are not.
pub const MANY_CORRECTED_ERRORS: u64 = 100;

/// After a boot, the fabric manager takes up to a minute or so.
pub const FABRIC_STUCK_AFTER_MS: u64 = 120_000;
