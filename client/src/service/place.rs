//! The replies that place jobs, and that rate nodes and sets.

use std::time::Duration;

use gputopo_proto::Encoded;
use gputopo_proto::v1::place_response::Outcome;
use gputopo_proto::v1::{
    ExplainRequest, ExplainResponse, PlaceJobsRequest, PlaceJobsResponse, PlaceRequest,
    PlaceResponse, Placement, Refusal, ScoreRequest, ScoreResponse,
};
use tonic::Status;

use super::view::View;
use crate::input::InputError;
use crate::place::{Explanation, PlaceError, allow_for_absent_nodes};

/// For this long, a node that has left may only be rebooting, or having its agent replaced.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(3600);

/// The API promises this code for unknown names too, unlike the calls that list nodes.
fn invalid(error: InputError) -> Status {
    Status::invalid_argument(error.to_string())
}

fn response(view: &View, outcome: Result<Placement, Box<Refusal>>) -> PlaceResponse {
    PlaceResponse {
        outcome: Some(match outcome {
            Ok(placement) => Outcome::Placement(placement),
            Err(mut refusal) => {
                if view.catalogue().has_lost_a_node_within(TIME_TO_COME_BACK) {
                    allow_for_absent_nodes(&mut refusal);
                }
                Outcome::Refusal(*refusal)
            }
        }),
        revision: view.revision(),
    }
}

pub(super) fn place(
    view: &View,
    request: &Encoded<PlaceRequest>,
) -> Result<Encoded<PlaceResponse>, Status> {
    match view.placer().place_encoded(request) {
        Ok(placement) => {
            let mut reply = Encoded::new(&PlaceResponse {
                outcome: None,
                revision: view.revision(),
            });
            reply.set_placement(&placement);
            Ok(reply)
        }
        Err(PlaceError::Refused(refusal)) => Ok(Encoded::new(&response(view, Err(refusal)))),
        Err(PlaceError::Invalid(error)) => Err(invalid(error)),
    }
}

pub(super) fn place_jobs(
    view: &View,
    request: &PlaceJobsRequest,
) -> Result<PlaceJobsResponse, Status> {
    let placer = view.placer();
    let outcomes = placer.place_jobs(&request.jobs, &request.busy, &request.allocations);
    let outcomes = outcomes.map_err(invalid)?.into_iter();
    Ok(PlaceJobsResponse {
        outcomes: outcomes.map(|outcome| response(view, outcome)).collect(),
        revision: view.revision(),
    })
}

pub(super) fn score(view: &View, request: ScoreRequest) -> Result<ScoreResponse, Status> {
    let job = request.job.unwrap_or_default();
    let scores = view.placer().score(&job).map_err(invalid)?;
    Ok(ScoreResponse {
        nodes: scores.nodes,
        unknown_names: scores.unknown_names,
        revision: view.revision(),
    })
}

pub(super) fn explain(view: &View, request: &ExplainRequest) -> Result<ExplainResponse, Status> {
    let explanation = Explanation::new(view.placer(), &request.gpus).map_err(invalid)?;
    Ok(ExplainResponse {
        placement: Some(explanation.placement),
        findings: explanation.findings,
        better_on_same_nodes: explanation.better_on_same_nodes,
        divide: explanation.divide.unwrap_or_default(),
        revision: view.revision(),
    })
}
