//! The replies that place jobs.

use gputopo_proto::v1::place_response::Outcome;
use gputopo_proto::v1::{PlaceRequest, PlaceResponse};
use tonic::Status;

use super::view::View;
use crate::place::PlaceError;

pub(super) fn place(view: &View, request: &PlaceRequest) -> Result<PlaceResponse, Status> {
    let outcome = match view.placer().place(request) {
        Ok(placement) => Outcome::Placement(placement),
        Err(PlaceError::Refused(refusal)) => Outcome::Refusal(*refusal),
        // The API promises this code for unknown names too, unlike the calls that list nodes.
        Err(PlaceError::Invalid(error)) => {
            return Err(Status::invalid_argument(error.to_string()));
        }
    };
    Ok(PlaceResponse {
        outcome: Some(outcome),
        revision: view.revision(),
    })
}
