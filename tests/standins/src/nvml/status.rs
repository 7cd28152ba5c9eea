//! NVML's statuses for failure.

pub const INVALID_ARGUMENT: u32 = 2;
pub const NOT_SUPPORTED: u32 = 3;
pub const NOT_FOUND: u32 = 6;
pub const TIMEOUT: u32 = 10;
pub const FUNCTION_NOT_FOUND: u32 = 13;
pub const GPU_LOST: u32 = 15;
pub const VERSION_MISMATCH: u32 = 25;
pub const UNKNOWN_ERROR: u32 = 999;
