//! The statuses of the resource manager, which is the driver's core.

pub const OK: u32 = 0;
pub const GPU_IS_LOST: u32 = 0x0f;
pub const NO_PERMISSION: u32 = 0x1b;
/// This is also the answer to parameters of the wrong size.
pub const BAD_ARGUMENT: u32 = 0x1f;
pub const NOT_SUPPORTED: u32 = 0x56;
pub const NOT_FOUND: u32 = 0x57;
/// NVML calls this an unknown error.
pub const GENERIC_ERROR: u32 = 0xffff;
