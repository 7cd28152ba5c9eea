//! The streaming RPCs that can be resumed, and what differs between them.

use std::time::Duration;

use gputopo_proto::v1::watch_topology_response::Update;
use gputopo_proto::v1::{
    Device, EventCursor, StreamTelemetryRequest, StreamTelemetryResponse, WatchTopologyRequest,
    WatchTopologyResponse,
};
use gputopo_shared::topology::node;

use crate::transport::connection::Peer;
use crate::transport::failure::Failure;

/// The interval of a request that names none. No shorter silence counts against an agent.
const SHORTEST_TELEMETRY_PERIOD: Duration = Duration::from_secs(1);

/// The request of a streaming RPC that can be resumed.
pub(super) trait Subscription: prost::Message + Sized + 'static {
    type Message: prost::Message + Default + 'static;

    /// What must be remembered of one connection's messages to validate the next.
    type Seen: Default + Send;

    const PATH: &str;
    const PEER: Peer;

    /// This request, asking for the events that follow `resume`.
    fn resumed_at(&self, resume: Option<EventCursor>) -> Self;

    /// The longest silence of a healthy agent.
    fn period(&self) -> Duration;

    /// Where to resume after this message, if it says.
    fn cursor(message: &Self::Message) -> Option<EventCursor>;

    /// A message that fails this ends the connection, and never reaches the reader.
    fn validate(message: &Self::Message, seen: &mut Self::Seen) -> Result<(), Failure>;
}

impl Subscription for StreamTelemetryRequest {
    type Message = StreamTelemetryResponse;
    type Seen = ();

    const PATH: &str = "/gputopo.v1.GpuTopology/StreamTelemetry";
    const PEER: Peer = Peer::Agent;

    fn resumed_at(&self, resume: Option<EventCursor>) -> Self {
        Self {
            resume,
            ..self.clone()
        }
    }

    fn period(&self) -> Duration {
        let interval = Duration::from_millis(self.interval_ms.into());
        let period = interval.max(SHORTEST_TELEMETRY_PERIOD);
        // The second sample can come half a second late, to fall in with other subscribers.
        period + period / 2
    }

    fn cursor(message: &Self::Message) -> Option<EventCursor> {
        message.events.as_ref()?.cursor
    }

    fn validate(_: &Self::Message, _: &mut ()) -> Result<(), Failure> {
        Ok(())
    }
}

/// What a watch has said of its node.
#[derive(Default)]
pub(super) struct WatchedNode {
    /// It is `None` until the whole node has come.
    gpu_count: Option<usize>,
}

impl Subscription for WatchTopologyRequest {
    type Message = WatchTopologyResponse;
    type Seen = WatchedNode;

    const PATH: &str = "/gputopo.v1.GpuTopology/WatchTopology";
    const PEER: Peer = Peer::WatchedAgent;

    fn resumed_at(&self, resume: Option<EventCursor>) -> Self {
        Self { resume, ..*self }
    }

    fn period(&self) -> Duration {
        Duration::from_millis(self.heartbeat_ms.into())
    }

    fn cursor(message: &Self::Message) -> Option<EventCursor> {
        message.events.as_ref()?.cursor
    }

    fn validate(message: &Self::Message, seen: &mut WatchedNode) -> Result<(), Failure> {
        if let Some(Update::Node(whole)) = &message.update {
            node::validate(whole).map_err(Failure::garbled)?;
            seen.gpu_count = Some(whole.devices.len());
        }
        let gpu_count = seen
            .gpu_count
            .ok_or_else(|| Failure::garbled("the stream does not start with the whole node"))?;
        if let Some(Update::Change(change)) = &message.update {
            for gpu in &change.devices {
                validate_changed_gpu(gpu, gpu_count)?;
            }
        }
        Ok(())
    }
}

fn validate_changed_gpu(gpu: &Device, gpu_count: usize) -> Result<(), Failure> {
    if gpu.index as usize >= gpu_count {
        return Err(Failure::garbled("a change to an unknown GPU"));
    }
    node::validate_gpu(gpu).map_err(Failure::garbled)
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{Agent, Node, NodeChange};

    use super::*;

    fn is_valid(update: Option<Update>, seen: &mut WatchedNode) -> bool {
        let message = WatchTopologyResponse {
            update,
            ..WatchTopologyResponse::default()
        };
        WatchTopologyRequest::validate(&message, seen).is_ok()
    }

    fn change_to_gpu(index: u32) -> Option<Update> {
        let mut change = NodeChange::default();
        change.devices.push(Device {
            index,
            ..Device::default()
        });
        Some(Update::Change(change))
    }

    #[test]
    fn a_watch_starts_with_the_whole_node_and_changes_only_its_gpus() {
        let seen = &mut WatchedNode::default();
        assert!(!is_valid(None, seen));
        assert!(!is_valid(change_to_gpu(0), seen));

        let node = Node {
            agent: Some(Agent::default()),
            devices: vec![Device::default()],
            ..Node::default()
        };
        assert!(is_valid(Some(Update::Node(node)), seen));
        assert!(is_valid(None, seen));
        assert!(is_valid(change_to_gpu(0), seen));
        assert!(!is_valid(change_to_gpu(1), seen));
    }
}
