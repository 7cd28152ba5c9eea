//! Asking an agent for its past events.

use std::time::Duration;

use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_proto::v1::{ListEventsRequest, ListEventsResponse};
use tonic::{Code, Status};

use super::client::Client;
use super::failure::Failure;
use crate::discovery::hosts::Address;

/// This is several times what an agent keeps.
const MAX_REPLY_BYTES: usize = 2 << 20;

impl Client {
    /// The events that an agent has kept of the last `period`, oldest first.
    ///
    /// # Errors
    ///
    /// It fails as [`Client::call`] does, and for an agent that is too old to keep events.
    pub async fn events(
        &self,
        address: &Address,
        period: Duration,
    ) -> Result<ListEventsResponse, Failure> {
        let request = ListEventsRequest {
            max_age_ms: period.as_millis().try_into().ok(),
        };
        let reply = self.call(address, |connection| async move {
            let mut agent =
                GpuTopologyClient::new(connection).max_decoding_message_size(MAX_REPLY_BYTES);
            agent.list_events(request).await.map_err(explain_refusal)
        });
        Ok(reply.await?.into_inner())
    }
}

fn explain_refusal(status: Status) -> Status {
    match status.code() {
        Code::Unimplemented => {
            Status::failed_precondition("it keeps no events; only an agent after 0.1.0 does")
        }
        _ => status,
    }
}
