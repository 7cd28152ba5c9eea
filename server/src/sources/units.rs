//! The units in which drivers give sizes and rates, each as a number of bytes.

pub const KIBIBYTE: u64 = 1 << 10;
pub const MEBIBYTE: u64 = 1 << 20;
pub const MEGABYTE: u64 = 1_000_000;
pub const MEGABIT: u64 = MEGABYTE / 8;
pub const GIGABIT: u64 = 1000 * MEGABIT;

/// Converts a link's rate. `None` for zero or all ones, which is how NVML says that it has none.
pub fn rate_from_megabytes(megabytes_per_second: u64) -> Option<u64> {
    let is_known = (1..u32::MAX.into()).contains(&megabytes_per_second);
    is_known.then(|| megabytes_per_second * MEGABYTE)
}
