//! The nodes that `--nodes` and `--from` name.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::context::Context;
use crate::discovery::hosts::Target;
use crate::discovery::members::Members;
use crate::formats::import;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// The agents that a command follows.
pub struct Agents {
    pub members: Members,
    /// Who the members are at the start.
    pub targets: Vec<Target>,
}

impl Agents {
    /// The length of the longest name that is known before any agent has answered.
    pub fn longest_name(&self) -> usize {
        let names = self.targets.iter().flat_map(|target| &target.name);
        names.map(String::len).max().unwrap_or(0)
    }
}

impl Context {
    pub fn named_members(&self) -> Members {
        if self.common.nodes.is_empty() {
            vec![Target::local()].into()
        } else {
            Members::Union(self.common.nodes.clone())
        }
    }

    fn targets(&self, members: &Members) -> Result<Vec<Target>> {
        let targets = members.resolve()?;
        for target in &targets {
            self.client.check_exposure(&target.address)?;
        }
        Ok(targets)
    }

    /// The agents to follow, for a command that needs live data.
    pub fn agents(&self) -> Result<Agents> {
        ensure!(
            self.common.from.is_empty(),
            "this command needs live agents, and cannot read --from"
        );
        let members = self.named_members().pinned()?;
        let targets = self.targets(&members)?;
        Ok(Agents { members, targets })
    }

    /// The cluster that `--from` and `--nodes` name. Beside files, TOPOCTL_NODES is ignored.
    pub async fn load(&self) -> Result<Cluster> {
        let cluster = if self.common.from.is_empty() {
            self.fetch().await?
        } else if self.common.nodes_were_typed {
            self.named_in(&read_files(&self.common.from)?)?
        } else {
            read_files(&self.common.from)?
        };
        for failure in cluster.troubled().filter_map(Entry::failure) {
            ensure!(!failure.kind.is_bad_input(), failure.clone());
        }
        // While a node is missing, the GPU may be on it.
        let have_all_answered = cluster.troubled().all(|entry| entry.agent().is_some());
        if have_all_answered && let Some(selector) = self.selection.first_unmatched(&cluster) {
            bail!("no GPU matches --gpu {selector}");
        }
        Ok(cluster)
    }

    fn named_in(&self, files: &Cluster) -> Result<Cluster> {
        let mut entries = Vec::new();
        for target in self.named_members().resolve()? {
            let name = target.label();
            let Some(entry) = files.get(&name) else {
                bail!("--nodes: the files hold no node {name}");
            };
            entries.push(entry.clone());
        }
        Ok(Cluster::new(entries))
    }

    async fn fetch(&self) -> Result<Cluster> {
        let targets = self.targets(&self.named_members())?;
        let progress = progress_bar(targets.len())?;
        let fetching = self.client.fetch_with_progress(targets, || progress.inc(1));
        let cluster = fetching.await;
        progress.finish_and_clear();
        Ok(cluster)
    }
}

/// The bar draws only on a terminal.
fn progress_bar(nodes: usize) -> Result<ProgressBar> {
    if nodes <= 1 {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template("asking {wide_bar} {pos}/{len} nodes")?;
    Ok(ProgressBar::new(nodes as u64).with_style(style))
}

/// The nodes of all the files as one cluster.
pub fn read_files(paths: &[PathBuf]) -> Result<Cluster> {
    let mut entries = Vec::new();
    for path in paths {
        entries.extend(import::read(path)?);
    }
    ensure!(!entries.is_empty(), "the snapshot holds no node");
    Ok(Cluster::new(entries))
}
