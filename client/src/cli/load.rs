//! The nodes that `--nodes`, `--cluster` and `--from` name.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::context::Context;
use super::output::remark;
use super::units;
use crate::discovery::hosts::Target;
use crate::discovery::members::Members;
use crate::formats::import;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

const AGE_WORTH_A_REMARK: Duration = Duration::from_secs(600);

impl Context {
    pub fn named_members(&self) -> Members {
        if self.common.nodes.is_empty() {
            vec![Target::local()].into()
        } else {
            Members::Union(self.common.nodes.clone())
        }
    }

    pub fn targets(&self, members: &Members) -> Result<Vec<Target>> {
        let targets = members.resolve()?;
        for target in &targets {
            self.client.check_exposure(&target.address)?;
        }
        Ok(targets)
    }

    /// The names that `--nodes` picks from files or an aggregator. There TOPOCTL_NODES is ignored,
    /// and no name means all nodes.
    pub fn typed_names(&self) -> Result<Vec<String>> {
        if !self.common.nodes_were_typed {
            return Ok(Vec::new());
        }
        let targets = self.named_members().resolve()?;
        Ok(targets.iter().map(Target::label).collect())
    }

    /// The cluster that `--from`, `--cluster` and `--nodes` name.
    pub async fn load(&self) -> Result<Cluster> {
        let cluster = match self.aggregator() {
            Some(aggregator) => aggregator.fetch(&self.typed_names()?).await?,
            None if self.common.from.is_empty() => self.fetch().await?,
            None => read_files(&self.common.from)?
                .only(&self.typed_names()?)
                .map_err(|name| anyhow!("--nodes: the files hold no node {name}"))?,
        };
        self.checked(cluster)
    }

    /// Refuses a cluster that shows a mistake on the command line, and remarks on an old one.
    pub fn checked(&self, cluster: Cluster) -> Result<Cluster> {
        remark_on_age(&cluster);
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

    async fn fetch(&self) -> Result<Cluster> {
        let targets = self.targets(&self.named_members())?;
        let progress = progress_bar(targets.len())?;
        let fetching = self.client.fetch_with_progress(targets, || progress.inc(1));
        let cluster = fetching.await;
        progress.finish_and_clear();
        Ok(cluster)
    }
}

/// Someone who places a job or reads a verdict may take an old snapshot for the present.
fn remark_on_age(cluster: &Cluster) {
    let entries = cluster.entries().iter();
    let Some(oldest_unix_ms) = entries.filter_map(|entry| entry.snapshot_unix_ms).min() else {
        return;
    };
    let since_1970 = UNIX_EPOCH.elapsed().unwrap_or_default();
    if since_1970.saturating_sub(Duration::from_millis(oldest_unix_ms)) > AGE_WORTH_A_REMARK {
        remark(&format!(
            "the snapshot is from {}",
            units::date_and_time(oldest_unix_ms)
        ));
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
