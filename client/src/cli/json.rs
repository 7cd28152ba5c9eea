//! JSON output.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use gputopo_proto::v1::NodeState;
use gputopo_shared::text::{is_unprintable, word};
use serde::{Serialize, Serializer};

use super::advice::Advice;
use super::context::Context;
use super::selection::{Selected, Selection};
use crate::view::cluster::Cluster;

/// Writes one value: indented for a person, and compact for a program.
pub fn print(context: &mut Context, value: &impl Serialize) -> Result<()> {
    if !io::stdout().is_terminal() {
        return print_line(context, value);
    }
    for line in serde_json::to_string_pretty(value)?.lines() {
        writeln!(context.out, "{}", safe_for_terminal(line))?;
    }
    Ok(())
}

/// JSON escapes ASCII's control characters, but not the others that a terminal obeys.
fn safe_for_terminal(line: &str) -> String {
    let mut escaped = String::new();
    for character in line.chars() {
        if is_unprintable(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Writes one value on one line.
pub fn print_line(context: &mut Context, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut context.out, value).map_err(io::Error::from)?;
    Ok(writeln!(context.out)?)
}

/// What is said of every node, before the command's own fields.
#[derive(Serialize)]
pub struct NodeJson<'a, Body> {
    name: &'a str,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    body: Body,
}

impl<'a, Body> NodeJson<'a, Body> {
    pub fn new(name: &'a str, state: NodeState, error: Option<String>, body: Body) -> Self {
        Self {
            name,
            state: word(state),
            error,
            body,
        }
    }
}

/// A list that is built as it is written, so that a large cluster is never held decoded.
struct NodeList<'a, MakeBody> {
    cluster: &'a Cluster,
    selection: Selection,
    advice: Advice,
    make_body: MakeBody,
}

impl<Body, MakeBody> Serialize for NodeList<'_, MakeBody>
where
    Body: Serialize + Default,
    MakeBody: Fn(Selected) -> Body,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.cluster.entries().iter().filter_map(|entry| {
            let body = match self.selection.of(entry) {
                Some(selected) if selected.gpus.is_empty() => return None,
                Some(selected) => (self.make_body)(selected),
                None => Body::default(),
            };
            let error = self.advice.trouble(entry);
            Some(NodeJson::new(entry.name(), entry.state(), error, body))
        }))
    }
}

#[derive(Serialize)]
struct Nodes<List> {
    nodes: List,
}

/// Writes `{"nodes": [...]}` with each node's name, state, error and body. A node that has not
/// answered has the same keys, with empty values.
pub fn print_nodes<Body: Serialize + Default>(
    context: &mut Context,
    cluster: &Cluster,
    make_body: impl Fn(Selected) -> Body,
) -> Result<()> {
    let nodes = NodeList {
        cluster,
        selection: context.selection.clone(),
        advice: context.advice,
        make_body,
    };
    print(context, &Nodes { nodes })
}
