//! Which nodes a request asks for, and how many of them fit in one reply.

use prost::Message;
use tonic::Status;

use crate::discovery::hosts::{expand, natural_order};
use crate::view::cluster::Cluster;

/// This is well below the 4 MiB at which gRPC clients refuse a message.
const PAGE_BYTES: usize = 3_000_000;

/// The room that is left in one reply.
#[derive(Default)]
pub(super) struct Room {
    used_bytes: usize,
    has_item: bool,
}

impl Room {
    /// Counts a part of the reply that must go out, whatever its size.
    pub fn reserve(&mut self, bytes: usize) {
        self.used_bytes += bytes;
    }

    /// Takes room for an item, and says whether there was enough. There always is for the first
    /// item, so that every reply makes progress.
    pub fn take(&mut self, bytes: usize) -> bool {
        if self.has_item && self.used_bytes + bytes > PAGE_BYTES {
            return false;
        }
        self.used_bytes += bytes;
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

/// The positions of the nodes that a host list names, in name order. An empty list names all.
pub(super) fn select(cluster: &Cluster, host_list: &str) -> Result<Vec<usize>, Status> {
    let names = expand(host_list).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let mut positions = Vec::new();
    for name in &names {
        let unknown = || Status::not_found(format!("no node is named {name:?}"));
        positions.push(cluster.position(name).ok_or_else(unknown)?);
    }
    if names.is_empty() {
        positions.extend(0..cluster.entries().len());
    }
    positions.sort_by_key(|position| natural_order(cluster.entries()[*position].name()));
    positions.dedup();
    Ok(positions)
}

/// The selected nodes that earlier pages have not covered.
pub(super) struct Remaining<'a> {
    cluster: &'a Cluster,
    positions: Vec<usize>,
}

/// The items of whole nodes, and the token for the next page, which is empty on the last.
pub(super) struct Page<Item> {
    pub items: Vec<Item>,
    pub next_token: String,
}

impl<'a> Remaining<'a> {
    /// A token is the name of the last node of the page before, so that paging goes on correctly
    /// while nodes come and go.
    pub fn new(cluster: &'a Cluster, host_list: &str, token: &str) -> Result<Self, Status> {
        let mut positions = select(cluster, host_list)?;
        if !token.is_empty() {
            let last_sent = natural_order(token);
            positions
                .retain(|position| natural_order(cluster.entries()[*position].name()) > last_sent);
        }
        Ok(Self { cluster, positions })
    }

    /// Fills a page with what `items_of` gives for each node. A node is never split between pages.
    pub fn page<Item: Message>(
        &self,
        mut room: Room,
        max_nodes: usize,
        items_of: impl Fn(usize) -> Vec<Item>,
    ) -> Page<Item> {
        let mut items = Vec::new();
        let mut covered = 0;
        for position in self.positions.iter().take(max_nodes) {
            let own_items = items_of(*position);
            if !room.take(own_items.iter().map(bytes_in_list).sum()) {
                break;
            }
            items.extend(own_items);
            covered += 1;
        }
        let next_token = match self.positions.split_at(covered) {
            ([.., last], [_, ..]) => self.cluster.entries()[*last].name().into(),
            _ => String::new(),
        };
        Page { items, next_token }
    }
}
