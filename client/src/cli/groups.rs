//! The file that `--groups` names.

use std::path::Path;

use anyhow::{Result, ensure};

use super::output::remark;
use crate::discovery::groups::Groups;
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// With no file, there are no groups.
pub fn read_groups(path: Option<&Path>) -> Result<Groups> {
    match path {
        Some(path) => Ok(Groups::read(path)?),
        None => Ok(Groups::default()),
    }
}

/// Refuses a file that shows no cables, in which a check could find nothing.
pub fn read_cabling(path: Option<&Path>) -> Result<Groups> {
    let groups = read_groups(path)?;
    ensure!(
        path.is_none() || groups.rails().is_some(),
        "Slurm's files show no cables to check; give --groups the output of ibnetdiscover"
    );
    Ok(groups)
}

/// Names the nodes that are in no group, and refuses a file that is about other nodes altogether.
/// Such a file would silently leave the racks out of every answer.
pub fn check_groups(groups: &Groups, cluster: &Cluster) -> Result<()> {
    let names = cluster.entries().iter().map(Entry::name);
    let ungrouped: Vec<&str> = names
        .filter(|name| groups.leaf_of(name).is_none())
        .collect();
    if groups.all.is_empty() || ungrouped.is_empty() {
        return Ok(());
    }
    let is_partly_grouped = ungrouped.len() < cluster.entries().len();
    let list = compress(ungrouped);
    ensure!(
        is_partly_grouped,
        "--groups names none of the nodes, which are {list}"
    );
    remark(&format!("in no group: {list}"));
    Ok(())
}
