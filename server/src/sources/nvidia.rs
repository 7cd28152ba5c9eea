//! The sources that read NVIDIA's driver.

pub mod cuda;
pub mod gpc;
pub mod nvml;
