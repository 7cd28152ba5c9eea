//! What every command needs: the nodes asked for, and somewhere to write.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use gputopo_proto::v1::{Device, Node};
use gputopo_shared::runtime::cli::{SecurityArgs, exit};
use gputopo_shared::text::printable;
use indicatif::{ProgressBar, ProgressStyle};

use super::args::{Common, Format};
use super::output::Output;
use super::table::Table;
use crate::discovery::hosts::Target;
use crate::discovery::members::Members;
use crate::formats::import;
use crate::transport::client::{Client, Options};
use crate::view::cluster::{Cluster, bit_set};
use crate::view::entry::Entry;
use gputopo_shared::ids::selector::GpuSelector;
use gputopo_shared::runtime::tls::ClientTls;

/// Past this many, nodes in trouble are only counted.
const MAX_TROUBLE_LINES: usize = 100;

pub struct Context {
    pub client: Client,
    pub format: Format,
    pub selectors: Vec<GpuSelector>,
    pub out: BufWriter<Output>,
    pub common: Common,
}

/// A line on standard error, which may be closed.
pub fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// An answering node, and its selected GPUs as bits.
pub struct Selected<'a> {
    pub entry: &'a Entry,
    pub node: Node,
    pub bits: u64,
}

impl Selected<'_> {
    pub fn gpus(&self) -> impl Iterator<Item = &Device> + Clone {
        self.node
            .devices
            .iter()
            .filter(|gpu| self.bits >> gpu.index & 1 == 1)
    }
}

/// Decodes an entry's node. With no selector, every GPU is selected.
pub fn select<'a>(selectors: &[GpuSelector], entry: &'a Entry) -> Option<Selected<'a>> {
    let node = entry.node()?;
    let matching = node
        .devices
        .iter()
        .filter(|gpu| selectors.iter().any(|selector| selector.matches(gpu)));
    let bits = if selectors.is_empty() {
        u64::MAX
    } else {
        bit_set(matching.map(|gpu| gpu.index))
    };
    Some(Selected { entry, node, bits })
}

impl Context {
    pub fn new(common: Common, security: &SecurityArgs, output: Output) -> Result<Self> {
        let server_name = common
            .tls_server_name
            .clone()
            .map(TryInto::try_into)
            .transpose()
            .context("--tls-server-name")?;
        let tls = security
            .tls_files()
            .map(|files| ClientTls::client(files, server_name))
            .transpose()?
            .map(Arc::new);
        Ok(Self {
            client: Client::new(Options {
                timeout: common.timeout,
                tls,
                insecure: security.insecure,
            }),
            format: common.output,
            selectors: common.gpu.iter().flat_map(|list| list.0.clone()).collect(),
            out: BufWriter::with_capacity(64 * 1024, output),
            common,
        })
    }

    pub fn named_members(&self) -> Members {
        if self.common.nodes.is_empty() {
            vec![Target::local()].into()
        } else {
            Members::Union(self.common.nodes.clone())
        }
    }

    fn targets(&self, members: &Members) -> Result<Vec<Target>> {
        let targets = members.resolve()?;
        targets
            .iter()
            .try_for_each(|target| self.client.check_exposure(&target.address))?;
        Ok(targets)
    }

    /// The agents to follow, for commands that need live data, and how many they are now.
    pub fn members(&self) -> Result<(Members, Vec<Target>)> {
        ensure!(
            self.common.from.is_empty(),
            "this command needs live agents, and cannot read --from"
        );
        let members = self.named_members().pinned()?;
        let targets = self.targets(&members)?;
        Ok((members, targets))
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
        if let Some(refusal) = cluster
            .troubled()
            .filter_map(Entry::failure)
            .find(|failure| failure.kind.is_bad_input())
        {
            bail!("{refusal}");
        }
        // While a node is missing, the GPU may be on it.
        if cluster.troubled().all(|entry| entry.agent().is_some()) {
            for selector in &self.selectors {
                let matches = |entry| {
                    select(std::slice::from_ref(selector), entry)
                        .is_some_and(|selected| selected.bits != 0)
                };
                ensure!(
                    cluster.entries().iter().any(matches),
                    "no GPU matches --gpu {selector}"
                );
            }
        }
        Ok(cluster)
    }

    fn named_in(&self, files: &Cluster) -> Result<Cluster> {
        let find = |target: Target| {
            let name = target.name.unwrap_or(target.address.to_string());
            files
                .get(&name)
                .cloned()
                .with_context(|| format!("--nodes: the files hold no node {name}"))
        };
        let entries = self.named_members().resolve()?.into_iter().map(find);
        Ok(Cluster::new(entries.collect::<Result<Vec<_>>>()?))
    }

    async fn fetch(&self) -> Result<Cluster> {
        let targets = self.targets(&self.named_members())?;
        // It draws only on a terminal.
        let progress = if targets.len() > 1 {
            ProgressBar::new(targets.len() as u64)
        } else {
            ProgressBar::hidden()
        };
        progress.set_style(ProgressStyle::with_template(
            "asking {wide_bar} {pos}/{len} nodes",
        )?);
        let cluster = self
            .client
            .fetch_with_progress(targets, || progress.inc(1))
            .await;
        progress.finish_and_clear();
        Ok(cluster)
    }

    /// The answering nodes that have a selected GPU, decoded one at a time.
    pub fn selected<'a>(
        &self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = Selected<'a>> + use<'a> {
        let selectors = self.selectors.clone();
        cluster
            .entries()
            .iter()
            .filter_map(move |entry| select(&selectors, entry))
            .filter(|selected| selected.bits != 0)
    }

    pub fn is_table(&self) -> bool {
        self.format == Format::Table
    }

    /// An empty table in the format asked for. A column is `TITLE|csv_name`, or either alone:
    /// upper case shows only in tables, and lower case only in CSV. A leading `>` aligns right.
    pub fn table(&self, columns: &[&str]) -> Result<Table> {
        ensure!(
            self.format != Format::Hostlist,
            "-o hostlist is only for `check` and `place`"
        );
        Ok(Table::new(columns, self.format == Format::Csv))
    }

    pub fn print(&mut self, mut table: Table) -> Result<()> {
        Ok(table.drain_into(&mut self.out)?)
    }

    /// It goes to another command, and a name may have come from an agent or a file.
    pub fn print_hostlist(&mut self, list: &str) -> Result<()> {
        let is_plain = list
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "-_.,:[]~".contains(character));
        ensure!(
            is_plain && !list.starts_with('-'),
            "not a list of host names: {list}"
        );
        if !list.is_empty() {
            writeln!(self.out, "{list}")?;
        }
        Ok(())
    }

    /// A line of prose, which only tables have.
    pub fn say(&mut self, line: &str) -> Result<()> {
        if self.is_table() {
            writeln!(self.out, "{}", printable(line))?;
        }
        Ok(())
    }

    /// Names the nodes that did not answer or are stale, and gives the exit status.
    pub fn finish(&mut self, cluster: &Cluster) -> Result<u8> {
        self.out.flush()?;
        for entry in cluster.troubled().take(MAX_TROUBLE_LINES) {
            remark(&printable(&format!(
                "{}: {}",
                entry.name(),
                entry.trouble().unwrap_or_default()
            )));
        }
        let count = cluster.troubled().count();
        if count > MAX_TROUBLE_LINES {
            remark(&format!(
                "and {} more nodes; `topoctl check` lists them all",
                count - MAX_TROUBLE_LINES
            ));
        }
        Ok(if count == 0 {
            exit::FINE
        } else {
            exit::COULD_NOT_TELL
        })
    }
}

pub fn read_files(paths: &[std::path::PathBuf]) -> Result<Cluster> {
    let files = paths
        .iter()
        .map(|path| import::read(path))
        .collect::<Result<Vec<_>, _>>()?;
    let cluster = Cluster::new(files.into_iter().flatten());
    ensure!(!cluster.entries().is_empty(), "the snapshot holds no node");
    Ok(cluster)
}
