//! Stand-ins for the vendors' libraries. See README.md.
//!
//! Every exported function is called through the C ABI, with the pointers that its header asks for.
#![allow(non_snake_case)]

mod amdsmi;
mod cuda;
mod nvml;
