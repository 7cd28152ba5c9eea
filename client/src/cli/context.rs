//! What every command needs: a client, the shared options, and somewhere to write.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use gputopo_proto::v1::NodeTrouble;
use gputopo_shared::runtime::cli::{SecurityArgs, exit};
use gputopo_shared::runtime::tls::ClientTls;
use gputopo_shared::text::printable;

use super::advice::Advice;
use super::options::{Common, Format};
use super::output::{Output, remark};
use super::selection::Selection;
use super::table::{Column, Table};
use crate::transport::aggregator::Aggregator;
use crate::transport::client::Client;
use crate::transport::options::Options;
use crate::view::cluster::Cluster;

/// Past this many, nodes in trouble are only counted.
const MAX_TROUBLE_LINES: usize = 100;
const OUTPUT_BUFFER_BYTES: usize = 64 * 1024;
/// The characters beside letters and digits that a host list may hold.
const HOSTLIST_PUNCTUATION: &str = "-_.,:[]~";

pub struct Context {
    pub client: Client,
    pub format: Format,
    pub selection: Selection,
    pub advice: Advice,
    pub out: BufWriter<Output>,
    pub common: Common,
}

fn client_tls(common: &Common, security: &SecurityArgs) -> Result<Option<Arc<ClientTls>>> {
    let server_name = common.tls_server_name.clone().map(TryInto::try_into);
    let server_name = server_name.transpose().context("--tls-server-name")?;
    let Some(files) = security.tls_files() else {
        return Ok(None);
    };
    Ok(Some(Arc::new(ClientTls::client(files, server_name)?)))
}

impl Context {
    pub fn new(common: Common, security: &SecurityArgs, output: Output) -> Result<Self> {
        let options = Options {
            timeout: common.timeout,
            tls: client_tls(&common, security)?,
            insecure: security.insecure,
        };
        let selectors = common.gpu.iter().flat_map(|list| list.0.clone());
        Ok(Self {
            client: Client::new(options),
            format: common.output,
            selection: Selection::new(selectors.collect()),
            advice: Advice::new(security),
            out: BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, output),
            common,
        })
    }

    /// The aggregator that `--cluster` names.
    pub fn aggregator(&self) -> Option<Aggregator> {
        let address = self.common.cluster.clone()?;
        let options = self.client.options().clone();
        Some(Aggregator::new(address, options))
    }

    /// An empty table in the format that was asked for.
    pub fn table<MakeCell: Copy>(&self, columns: &[Column<MakeCell>]) -> Table<MakeCell> {
        match self.format {
            Format::Csv => Table::csv(columns),
            _ => Table::aligned(columns),
        }
    }

    /// Writes the rows that a table has gained since it was last printed.
    pub fn print<MakeCell>(&mut self, table: &mut Table<MakeCell>) -> Result<()> {
        Ok(table.drain_into(&mut self.out)?)
    }

    /// The same, but it spares a person headings with no rows. CSV always has its header.
    pub fn print_unless_empty<MakeCell>(&mut self, table: &mut Table<MakeCell>) -> Result<()> {
        if table.has_rows() || self.format == Format::Csv {
            self.print(table)?;
        }
        Ok(())
    }

    /// Refuses odd characters, because the list goes to another command, and a name may have come
    /// from an agent or a file.
    pub fn print_hostlist(&mut self, list: &str) -> Result<()> {
        let is_plain = list.chars().all(|character| {
            character.is_ascii_alphanumeric() || HOSTLIST_PUNCTUATION.contains(character)
        });
        ensure!(
            is_plain && !list.starts_with('-'),
            "not a list of host names: {list}"
        );
        if !list.is_empty() {
            writeln!(self.out, "{list}")?;
        }
        Ok(())
    }

    /// Writes a line of prose, unless the output is for a program.
    pub fn say(&mut self, line: &str) -> Result<()> {
        if self.format == Format::Table {
            writeln!(self.out, "{}", printable(line))?;
        }
        Ok(())
    }

    pub fn say_all(&mut self, lines: &[String]) -> Result<()> {
        lines.iter().try_for_each(|line| self.say(line))
    }

    /// The nodes that did not answer or are stale.
    pub fn troubles(&self, cluster: &Cluster) -> Vec<NodeTrouble> {
        let troubles = cluster.troubled().map(|entry| NodeTrouble {
            node: entry.name().into(),
            cause: self.advice.trouble(entry).unwrap_or_default(),
        });
        troubles.collect()
    }

    /// Names the nodes that did not answer or are stale, and gives the exit status.
    pub fn finish(&mut self, cluster: &Cluster) -> Result<u8> {
        self.finish_with(&self.troubles(cluster))
    }

    pub fn finish_with(&mut self, troubles: &[NodeTrouble]) -> Result<u8> {
        self.out.flush()?;
        for NodeTrouble { node, cause } in troubles.iter().take(MAX_TROUBLE_LINES) {
            remark(&format!("{node}: {cause}"));
        }
        let rest = troubles.len().saturating_sub(MAX_TROUBLE_LINES);
        if rest > 0 {
            remark(&format!(
                "and {rest} more nodes; `topoctl check` lists them all"
            ));
        }
        Ok(status_with(troubles))
    }
}

/// The exit status of a command that only shows what the nodes have said.
pub fn status_with(troubles: &[NodeTrouble]) -> u8 {
    match troubles {
        [] => exit::FINE,
        _ => exit::COULD_NOT_TELL,
    }
}
