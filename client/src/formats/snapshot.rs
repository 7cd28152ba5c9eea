//! A cluster as a file: the canonical JSON of `gputopo.v1.Snapshot`, one node on each line.

use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use gputopo_proto::v1::ClusterNode;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::discovery::hosts::MAX_NODES;
use crate::input::{InputError, excerpt};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

pub const FORMAT_VERSION: u32 = 1;

pub fn write(cluster: &Cluster, out: &mut impl Write) -> io::Result<()> {
    let time_unix_ms = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis();
    write!(
        out,
        r#"{{"formatVersion":{FORMAT_VERSION},"timeUnixMs":"{time_unix_ms}","nodes":["#
    )?;
    for (position, entry) in cluster.entries().iter().enumerate() {
        out.write_all(if position == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &entry.to_message())?;
    }
    out.write_all(b"\n]}\n")
}

/// Replaces the file in one step, so that a crash leaves the old one.
pub fn save(cluster: &Cluster, path: &Path) -> io::Result<()> {
    gputopo_shared::runtime::atomic_file::write(path, |file| write(cluster, file))
}

/// Nodes are encoded as they are read, so that only one is ever held decoded.
pub(crate) fn parse(text: &str) -> Result<Vec<Entry>, InputError> {
    let mut json = serde_json::Deserializer::from_str(text);
    let entries = serde::Deserializer::deserialize_map(&mut json, File)
        .and_then(|entries| json.end().map(|()| entries));
    entries.map_err(|error| {
        // A tool may have sorted the keys, so that a newer format's nodes failed before its version came.
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            format_version: u32,
        }
        let version = serde_json::from_str::<Header>(text).ok();
        InputError::invalid(
            version
                .and_then(|header| refusal(header.format_version))
                .unwrap_or_else(|| format!("not a usable snapshot: {error}")),
        )
    })
}

fn refusal(version: u32) -> Option<String> {
    (version != FORMAT_VERSION).then(|| format!("snapshot format version {version} is not one that this release reads ({FORMAT_VERSION}); use a newer topoctl"))
}

struct File;

impl<'de> Visitor<'de> for File {
    type Value = Vec<Entry>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object with formatVersion and nodes")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Vec<Entry>, Map::Error> {
        let (mut has_version, mut entries) = (false, None);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "formatVersion" => match refusal(map.next_value()?) {
                    Some(refusal) => return Err(Error::custom(refusal)),
                    None => has_version = true,
                },
                "nodes" if entries.is_some() => return Err(Error::duplicate_field("nodes")),
                "nodes" => entries = Some(map.next_value_seed(Nodes)?),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        has_version
            .then_some(entries)
            .ok_or(Error::missing_field("formatVersion"))?
            .ok_or(Error::missing_field("nodes"))
    }
}

struct Nodes;

impl<'de> DeserializeSeed<'de> for Nodes {
    type Value = Vec<Entry>;

    fn deserialize<Json: serde::Deserializer<'de>>(
        self,
        json: Json,
    ) -> Result<Vec<Entry>, Json::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Nodes {
    type Value = Vec<Entry>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of nodes")
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<Vec<Entry>, List::Error> {
        let mut entries = Vec::new();
        while let Some(node) = list.next_element::<ClusterNode>()? {
            if node.name.is_empty() || entries.len() == MAX_NODES {
                return Err(Error::custom(format!(
                    "a node has no name, or there are more than {MAX_NODES}"
                )));
            }
            let name = excerpt(&node.name);
            entries.push(
                Entry::from_message(node)
                    .map_err(|failure| Error::custom(format!("node {name}: {failure}")))?,
            );
        }
        Ok(entries)
    }
}
