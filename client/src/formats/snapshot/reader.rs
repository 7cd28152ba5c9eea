//! Reading a snapshot.
//!
//! The `Snapshot` message is not used, because it would hold every node decoded at once. Here each
//! becomes an entry, which is encoded, before the next is read.

use std::fmt;

use gputopo_proto::v1::ClusterNode;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::version;
use crate::discovery::hosts::MAX_NODES;
use crate::input::{InputError, excerpt, invalid, too_large};
use crate::view::entry::Entry;

/// Whether a file is a snapshot. The first few bytes are enough to tell.
pub(crate) fn recognises(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

pub(crate) fn parse(text: &str) -> Result<Vec<Entry>, InputError> {
    let mut entries = Vec::new();
    let Err(error) = read_into(&mut entries, text) else {
        return Ok(entries);
    };
    // A tool may have sorted the keys, so a newer format's nodes can fail before its version is
    // reached. The version is then the better explanation.
    if let Ok(header) = serde_json::from_str::<Header>(text) {
        version::check(header.format_version)?;
    }
    if entries.len() > MAX_NODES {
        return too_large!("{error}");
    }
    invalid!("not a usable snapshot: {error}")
}

fn read_into(entries: &mut Vec<Entry>, text: &str) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_str(text);
    json.deserialize_map(WholeFile { entries })?;
    json.end()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    format_version: u32,
}

/// Reads the outermost object, and adds its nodes to `entries`.
struct WholeFile<'a> {
    entries: &'a mut Vec<Entry>,
}

impl<'de> Visitor<'de> for WholeFile<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object with formatVersion and nodes")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<(), Map::Error> {
        let mut has_version = false;
        let mut has_nodes = false;
        let mut time_unix_ms = None;
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "formatVersion" => {
                    version::check(map.next_value()?).map_err(Error::custom)?;
                    has_version = true;
                }
                // Protobuf's JSON allows such a number with or without quotes.
                "timeUnixMs" => {
                    let time = map.next_value::<serde_json::Value>()?;
                    time_unix_ms = time.as_u64().or_else(|| time.as_str()?.parse().ok());
                }
                "nodes" if has_nodes => return Err(Error::duplicate_field("nodes")),
                "nodes" => {
                    let entries = &mut *self.entries;
                    map.next_value_seed(NodeList { entries })?;
                    has_nodes = true;
                }
                _ => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        if !has_version {
            return Err(Error::missing_field("formatVersion"));
        }
        if !has_nodes {
            return Err(Error::missing_field("nodes"));
        }
        for entry in self.entries {
            entry.snapshot_unix_ms = time_unix_ms.filter(|time| *time > 0);
        }
        Ok(())
    }
}

/// Reads the list of nodes into `entries`. It fails once they are past the limit.
struct NodeList<'a> {
    entries: &'a mut Vec<Entry>,
}

impl<'de> DeserializeSeed<'de> for NodeList<'_> {
    type Value = ();

    fn deserialize<Json: Deserializer<'de>>(self, json: Json) -> Result<(), Json::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for NodeList<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of nodes")
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<(), List::Error> {
        while let Some(node) = list.next_element()? {
            self.entries.push(entry_of(node).map_err(Error::custom)?);
            if self.entries.len() > MAX_NODES {
                let cause = format!("more than the limit of {MAX_NODES} nodes");
                return Err(Error::custom(cause));
            }
        }
        Ok(())
    }
}

fn entry_of(node: ClusterNode) -> Result<Entry, InputError> {
    if node.name.is_empty() {
        return invalid!("a node has no name");
    }
    let name = excerpt(&node.name);
    Entry::from_message(node)
        .map_err(|failure| InputError::invalid(format!("node {name}: {failure}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::InputErrorKind;

    #[test]
    fn a_malformed_snapshot_is_invalid() {
        for (text, cause) in [
            (r#"{"nodes":[]}"#, "missing field `formatVersion`"),
            (r#"{"formatVersion":1}"#, "missing field `nodes`"),
            (r#"{"formatVersion":1,"nodes":[{}]}"#, "a node has no name"),
            (r#"{"nodes":[],"nodes":[]}"#, "duplicate field `nodes`"),
            (r#"{"formatVersion":1,"nodes":[]} x"#, "trailing characters"),
            (r#"{"nodes":7,"formatVersion":2}"#, "format version 2"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(error.kind(), InputErrorKind::Invalid, "{error}");
        }
    }

    fn snapshot_of(node_count: usize) -> String {
        let nodes = vec![r#"{"name":"n"}"#; node_count].join(",");
        format!(r#"{{"formatVersion":1,"nodes":[{nodes}]}}"#)
    }

    #[test]
    fn a_snapshot_may_reach_the_limit_on_nodes_but_not_pass_it() {
        assert_eq!(parse(&snapshot_of(MAX_NODES)).unwrap().len(), MAX_NODES);
        let error = parse(&snapshot_of(MAX_NODES + 1)).err().unwrap();
        assert_eq!(error.kind(), InputErrorKind::TooLarge);
    }
}
