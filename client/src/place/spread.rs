//! Jobs that span nodes.
//!
//! Nodes are chosen by how many GPUs they have free, and only then is each node's set searched for.

mod domain;
mod neighbourhood;
mod network;
mod take;
#[cfg(test)]
mod tests;

pub use domain::{in_one_domain, most_free_in_a_domain};
pub use network::{fits_on_mixed_link_layers, over_network};
pub use take::{supply, total_supply};
