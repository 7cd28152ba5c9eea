//! The sources that read AMD's driver.

pub mod amdgpu;
pub mod amdsmi;
