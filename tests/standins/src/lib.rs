//! Stand-ins for the vendors' libraries. See README.md.
//!
//! Every function here is called through the C ABI, with the pointers that its header asks for.
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod amdsmi;
mod cuda;
mod nvml;
mod nvml_events;
mod nvml_links;

use gputopo_standin_driver::{Out, scenario};
