//! The rules about one node. A module that the table does not list is dead code, and does not compile.
#![deny(dead_code)]

mod cuda;
mod driver;
mod errors;
mod fabric;
mod flaps;
mod lasting;
mod layout;
mod link_counts;
mod links;
mod memory;
mod nic_quality;
mod nics;
mod pcie;
mod presence;
mod speed;
#[cfg(test)]
mod tests;

use super::inspection::Inspection;

/// Findings of one severity are listed in this order, so causes come before their consequences.
pub(super) const RULES: &[fn(&mut Inspection)] = &[
    presence::inspect,
    driver::inspect,
    lasting::inspect,
    errors::inspect,
    speed::inspect,
    nics::inspect,
    nic_quality::inspect,
    links::inspect,
    link_counts::inspect,
    pcie::inspect,
    layout::inspect,
    fabric::inspect,
    cuda::inspect,
    flaps::inspect,
    memory::inspect,
];
