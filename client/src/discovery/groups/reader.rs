//! Tells which kind of file holds the groups, and reads it.

use std::path::Path;

use super::definitions::Hierarchy;
use super::fabric::{self, ibnetdiscover};
use super::{topology_conf, topology_yaml};
use crate::input::{InputError, decode, read_text};

pub(super) fn read(path: &Path) -> Result<Hierarchy, InputError> {
    let directory = path.parent().unwrap_or(path);
    read_text(path, limit_bytes)
        .and_then(|text| parse(&text, directory))
        .map_err(|error| error.at(path.display()))
}

fn limit_bytes(start: &[u8]) -> u64 {
    if ibnetdiscover::recognises_start(&decode(start)) {
        ibnetdiscover::MAX_FILE_BYTES
    } else {
        topology_conf::MAX_FILE_BYTES
    }
}

/// `Include` lines name files relative to `directory`.
pub(super) fn parse(text: &str, directory: &Path) -> Result<Hierarchy, InputError> {
    let text = text.trim_start_matches('\u{feff}');
    if ibnetdiscover::recognises(text) {
        fabric::parse(text)
    } else if topology_yaml::recognises(text) {
        topology_yaml::parse(text)
    } else {
        topology_conf::parse(text, directory)
    }
}
