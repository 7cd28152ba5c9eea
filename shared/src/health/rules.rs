//! The rules about one node. A module that the table does not list is dead code, and does not compile.
#![deny(dead_code)]

mod driver;
mod errors;
mod fabric;
mod layout;
mod link_counts;
mod links;
mod nics;
mod pcie;
mod presence;
#[cfg(test)]
mod tests;

use super::inspection::Inspection;

/// Findings of one severity are listed in this order, so causes come before their consequences.
pub(super) const RULES: &[fn(&mut Inspection)] = &[
    presence::inspect,
    driver::inspect,
    errors::inspect,
    nics::inspect,
    links::inspect,
    link_counts::inspect,
    pcie::inspect,
    layout::inspect,
    fabric::inspect,
];
