//! The rules that compare nodes: with others of their model, with their fabric, with their
//! neighbours on the network, or with a baseline. A module that the table does not list is dead code,
//! and does not compile.
#![deny(dead_code)]

mod baseline;
mod comparison;
mod domain_sizes;
mod duplicates;
mod fabrics;
mod rails;
mod sisters;

use super::declared::Declared;
use super::report::Options;
use crate::discovery::groups::Groups;
use crate::view::cluster::Cluster;
use comparison::Comparison;
pub(super) use comparison::Located;

const RULES: &[fn(&mut Comparison)] = &[
    duplicates::inspect,
    sisters::inspect,
    fabrics::inspect,
    domain_sizes::inspect,
    rails::inspect,
    baseline::inspect,
];

pub(super) fn inspect(
    cluster: &Cluster,
    options: &Options,
    groups: &Groups,
    declared: &[Declared],
) -> Vec<Located> {
    let mut comparison = Comparison {
        cluster,
        options,
        groups,
        declared,
        findings: Vec::new(),
    };
    for rule in RULES {
        rule(&mut comparison);
    }
    comparison.findings
}
