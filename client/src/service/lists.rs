//! The replies that list nodes, domains and findings.

use gputopo_proto::Encoded;
use gputopo_proto::v1::{
    ListDomainsResponse, ListFindingsRequest, ListFindingsResponse, ListNodesRequest,
    ListNodesResponse,
};
use tonic::Status;

use super::catalogue::Detail;
use super::paging::{PAGE_BYTES, Room, bytes_in_list, fill_page};
use super::view::View;

pub(super) fn nodes(
    view: &View,
    request: &ListNodesRequest,
) -> Result<Encoded<ListNodesResponse>, Status> {
    let detail = Detail::from_states_only(request.states_only);
    let mut nodes_left = match request.page_size {
        0 => u32::MAX,
        size => size,
    };
    let mut room = Room::new(PAGE_BYTES);
    let mut page = Encoded::<ListNodesResponse>::default();
    let next_page_token = fill_page(view, &request.nodes, &request.page_token, |position| {
        let node = view.catalogue().listings[position].message(detail);
        let fits = nodes_left > 0 && room.take(bytes_in_list(&node));
        if fits {
            page.add_node(&node);
            nodes_left -= 1;
        }
        fits
    })?;
    page.add(&ListNodesResponse {
        nodes: Vec::new(),
        next_page_token,
        revision: view.revision(),
    });
    Ok(page)
}

pub(super) fn domains(view: &View) -> ListDomainsResponse {
    ListDomainsResponse {
        domains: view.assessment().domains(),
        revision: view.revision(),
    }
}

/// A node's findings are never split between pages.
pub(super) fn findings(
    view: &View,
    request: &ListFindingsRequest,
) -> Result<ListFindingsResponse, Status> {
    let is_first_page = request.page_token.is_empty();
    let not_checked = if is_first_page {
        view.assessment().report().not_checked.clone()
    } else {
        Vec::new()
    };
    let mut room = Room::new(PAGE_BYTES);
    room.reserve(not_checked.iter().map(bytes_in_list).sum());
    let mut findings = Vec::new();
    let next_page_token = fill_page(view, &request.nodes, &request.page_token, |position| {
        let own = view.assessment().at(position).findings();
        let fits = room.take(own.clone().map(bytes_in_list).sum());
        if fits {
            findings.extend(own.cloned());
        }
        fits
    })?;
    Ok(ListFindingsResponse {
        findings,
        not_checked,
        next_page_token,
        revision: view.revision(),
    })
}
