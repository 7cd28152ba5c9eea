//! JSON output.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use gputopo_shared::text::word;
use serde::{Serialize, Serializer};

use super::context::{Context, Selected, select};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// Indented for a person, and compact for a program.
pub fn print(context: &mut Context, value: &impl Serialize) -> Result<()> {
    if !io::stdout().is_terminal() {
        return print_line(context, value);
    }
    // JSON escapes ASCII's control characters, but not the others that a terminal obeys.
    for line in serde_json::to_string_pretty(value)?.lines() {
        let escape = |character: char| {
            if gputopo_shared::text::is_unprintable(character) {
                format!("\\u{:04x}", character as u32)
            } else {
                character.into()
            }
        };
        writeln!(
            context.out,
            "{}",
            line.chars().map(escape).collect::<String>()
        )?;
    }
    Ok(())
}

pub fn print_line(context: &mut Context, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut context.out, value).map_err(io::Error::from)?;
    Ok(writeln!(context.out)?)
}

#[derive(Serialize)]
struct NodeJson<'a, Body> {
    name: &'a str,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    body: Body,
}

/// A list that is built as it is written, so that a large cluster is never held decoded.
struct Lazy<Make>(Make);

impl<Make: Fn() -> Items, Items: Iterator<Item: Serialize>> Serialize for Lazy<Make> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Serialize)]
struct Nodes<List> {
    nodes: List,
}

/// `{"nodes": [...]}` with each node's name, state, error and `body`, and the exit status. A node
/// that has not answered has the same keys, empty.
pub fn print_nodes<Body: Serialize + Default>(
    context: &mut Context,
    cluster: &Cluster,
    body: impl Fn(Selected) -> Body,
) -> Result<u8> {
    let selectors = context.selectors.clone();
    fn header<Body>(entry: &Entry, body: Body) -> NodeJson<'_, Body> {
        NodeJson {
            name: entry.name(),
            state: word(entry.state()),
            error: entry.trouble(),
            body,
        }
    }
    let node = |entry| match select(&selectors, entry) {
        Some(selected) => (selected.bits != 0).then(|| header(entry, body(selected))),
        None => Some(header(entry, Body::default())),
    };
    print(
        context,
        &Nodes {
            nodes: Lazy(|| cluster.entries().iter().filter_map(node)),
        },
    )?;
    context.finish(cluster)
}
