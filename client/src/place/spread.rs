//! Jobs that span nodes.
//!
//! The worst GPU decides how fast such a job runs. So the candidates are first narrowed to the best
//! grades that still leave enough. Pools and nodes are then chosen by how many GPUs they have left,
//! and only then is each node's set searched for.

mod arrange;
mod domain;
mod fewest_nodes;
mod narrow;
mod network;
#[cfg(test)]
mod optimum;
mod pool;
mod sizes;
mod take;
#[cfg(test)]
mod tests;

pub use domain::{
    in_one_domain, most_nodes_in_segments, most_supply_in_a_domain, parts_in_domains,
};
pub use network::{Divide, divide_in_the_way, over_network};
