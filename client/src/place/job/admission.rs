//! Which nodes a request lets its job have.

use gputopo_proto::v1::PlaceRequest;

use crate::input::InputError;
use crate::place::names::{UnknownNames, find_nodes};
use crate::place::placer::Placer;

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    Allowed,
    Excluded,
    NoCandidate,
}

/// By node. It is empty when the job may have any.
pub fn admissions(
    placer: &Placer,
    request: &PlaceRequest,
    unknown: &mut UnknownNames,
) -> Result<Vec<Admission>, InputError> {
    let of_the_rest = match (&request.candidate_nodes[..], &request.excluded_nodes[..]) {
        ([], []) => return Ok(Vec::new()),
        ([], _) => Admission::Allowed,
        _ => Admission::NoCandidate,
    };
    let mut admissions = vec![of_the_rest; placer.node_count()];
    for node in find_nodes(placer, &request.candidate_nodes, unknown)? {
        admissions[node.position()] = Admission::Allowed;
    }
    for node in find_nodes(placer, &request.excluded_nodes, unknown)? {
        let admission = &mut admissions[node.position()];
        if *admission == Admission::Allowed {
            *admission = Admission::Excluded;
        }
    }
    Ok(admissions)
}
