//! Asking an agent for its fabric, which has counters that the whole node lacks.

use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_proto::v1::{GetFabricRequest, GetFabricResponse};

use super::client::Client;
use super::failure::Failure;
use crate::discovery::hosts::Address;

impl Client {
    pub(crate) async fn fabric(&self, address: &Address) -> Result<GetFabricResponse, Failure> {
        let reply = self.call(address, |connection| async {
            let mut agent = GpuTopologyClient::new(connection);
            agent.get_fabric(GetFabricRequest::default()).await
        });
        Ok(reply.await?.into_inner())
    }
}
