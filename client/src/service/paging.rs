//! Which nodes a request asks for, and how many of them fit in one reply.

use std::borrow::Cow;

use prost::Message;
use tonic::Status;

use super::view::View;
use crate::discovery::hosts::{expand, natural_order};

/// This is well below the 4 MiB at which gRPC clients refuse a message.
pub(super) const PAGE_BYTES: usize = 3_000_000;

/// The room that is left in one reply.
pub(super) struct Room {
    free_bytes: usize,
    has_item: bool,
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self {
            free_bytes: bytes,
            has_item: false,
        }
    }

    /// Counts a part of the reply that must go out, whatever its size.
    pub fn reserve(&mut self, bytes: usize) {
        self.free_bytes = self.free_bytes.saturating_sub(bytes);
    }

    /// Takes room for an item, and says whether there was enough. There always is for the first
    /// item, so that every reply makes progress.
    pub fn take(&mut self, bytes: usize) -> bool {
        if self.has_item && bytes > self.free_bytes {
            return false;
        }
        self.reserve(bytes);
        self.has_item = true;
        true
    }
}

/// The size of a message as an element of a repeated field, with its tag and length.
pub(super) fn bytes_in_list(message: &impl Message) -> usize {
    const TAG_BYTES: usize = 1;
    let length = message.encoded_len();
    TAG_BYTES + prost::length_delimiter_len(length) + length
}

pub(super) fn names_in(host_list: &str) -> Result<Vec<String>, Status> {
    expand(host_list).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// The positions of the nodes that a host list names, in name order. An empty list names all.
pub(super) fn select<'a>(view: &'a View, host_list: &str) -> Result<Cow<'a, [usize]>, Status> {
    let names = names_in(host_list)?;
    if names.is_empty() {
        return Ok(Cow::Borrowed(&view.catalogue().name_order));
    }
    let cluster = view.cluster();
    let mut positions = Vec::new();
    for name in &names {
        let unknown = || Status::not_found(format!("no node is named {name:?}"));
        positions.push(cluster.position(name).ok_or_else(unknown)?);
    }
    positions.sort_by_key(|position| natural_order(cluster.entries()[*position].name()));
    positions.dedup();
    Ok(positions.into())
}

/// Offers `add` the position of each selected node that earlier pages have not covered, until it
/// refuses one. Gives the token for the next page, which is empty on the last.
///
/// A token is the name of the last node of its page, so that paging goes on correctly while nodes
/// come and go.
pub(super) fn fill_page(
    view: &View,
    host_list: &str,
    token: &str,
    mut add: impl FnMut(usize) -> bool,
) -> Result<String, Status> {
    let entries = view.cluster().entries();
    let selected = select(view, host_list)?;
    let covered = selected.partition_point(|position| {
        !token.is_empty() && natural_order(entries[*position].name()) <= natural_order(token)
    });
    let mut last_added = token;
    for &position in &selected[covered..] {
        if !add(position) {
            return Ok(last_added.into());
        }
        last_added = entries[position].name();
    }
    Ok(String::new())
}
