//! Single calls to an aggregator, and why they fail.

use std::error::Error;
use std::time::Duration;

use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use gputopo_proto::v1::{ClusterNode, Freshness, ListNodesRequest};
use tokio::time::timeout;
use tonic::{Code, Response, Status, Streaming};

use crate::discovery::hosts::{Address, Target};
use crate::transport::connection::{Connection, Peer};
use crate::transport::failure::{Failure, FailureKind};
use crate::transport::options::Options;

/// An aggregator that is catching up with its members keeps a call waiting this long at most.
const LONGEST_WAIT_FOR_A_VIEW: Duration = Duration::from_secs(8);

/// A placement on thousands of nodes can pass gRPC's usual limit of 4 MiB.
const MAX_REPLY_BYTES: usize = 64 << 20;

pub type Service = ClusterTopologyClient<Connection>;

#[derive(Debug, thiserror::Error)]
pub enum AggregatorError {
    /// It has found a mistake in the request, such as the name of a node that is no member.
    #[error("{0}")]
    BadRequest(String),
    #[error("the aggregator at {address}")]
    Unanswered {
        address: Address,
        #[source]
        failure: Failure,
    },
}

impl AggregatorError {
    /// Whether the caller's input is at fault, and not the aggregator.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::BadRequest(_) => true,
            Self::Unanswered { failure, .. } => failure.kind.is_bad_input(),
        }
    }

    /// What this means for each node that is reached through the aggregator.
    pub(super) fn for_a_node(&self) -> Failure {
        match self {
            Self::BadRequest(mistake) => Failure::new(FailureKind::Refused, mistake),
            Self::Unanswered { failure, .. } => {
                Failure::new(failure.kind, format!("{self}: {failure}"))
            }
        }
    }
}

/// One `topoctl serve`. Each call makes a connection of its own.
#[derive(Clone)]
pub struct Aggregator {
    address: Address,
    options: Options,
}

impl Aggregator {
    pub fn new(address: Address, options: Options) -> Self {
        Self { address, options }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Makes a call that has one reply.
    pub async fn call<T, Reply: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(Service) -> Reply,
    ) -> Result<T, AggregatorError> {
        self.call_on(&self.connect().await?, call).await
    }

    /// Makes a call that has a stream of replies.
    pub async fn open<T, Reply: Future<Output = Result<Response<Streaming<T>>, Status>>>(
        &self,
        call: impl FnOnce(Service) -> Reply,
    ) -> Result<Replies<T>, AggregatorError> {
        let connection = self.connect().await?;
        Ok(Replies {
            stream: self.call_on(&connection, call).await?,
            aggregator: self.clone(),
            connection,
        })
    }

    /// The agents of the nodes in a host list, each under its node's name. An empty list means all.
    pub async fn targets(&self, nodes: String) -> Result<Vec<Target>, AggregatorError> {
        let mut request = ListNodesRequest {
            nodes,
            states_only: true,
            ..ListNodesRequest::default()
        };
        let mut targets = Vec::new();
        loop {
            let asked = request.clone();
            let page = self
                .call(|mut service| async move { service.list_nodes(asked).await })
                .await?;
            targets.extend(page.nodes.iter().filter_map(target_of));
            if page.next_page_token.is_empty() {
                return Ok(targets);
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn connect(&self) -> Result<Connection, AggregatorError> {
        let opening = Connection::open(&self.address, &self.options, Peer::Aggregator);
        let opened = self.within(self.options.timeout, opening).await?;
        opened.map_err(|failure| self.unanswered(failure))
    }

    async fn call_on<T, Reply: Future<Output = Result<Response<T>, Status>>>(
        &self,
        connection: &Connection,
        call: impl FnOnce(Service) -> Reply,
    ) -> Result<T, AggregatorError> {
        let service = Service::new(connection.clone()).max_decoding_message_size(MAX_REPLY_BYTES);
        match self.within(self.patience(), call(service)).await? {
            Ok(reply) => Ok(reply.into_inner()),
            Err(status) => Err(self.explain(connection, &status)),
        }
    }

    pub(super) fn patience(&self) -> Duration {
        self.options.timeout + LONGEST_WAIT_FOR_A_VIEW
    }

    pub(super) async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, AggregatorError> {
        let outcome = timeout(time, work).await;
        outcome.map_err(|_| self.unanswered(Failure::silent(time)))
    }

    fn explain(&self, connection: &Connection, status: &Status) -> AggregatorError {
        let refusal = match status.code() {
            _ if status.source().is_some() => return self.unanswered(connection.explain(status)),
            Code::NotFound | Code::InvalidArgument => {
                return AggregatorError::BadRequest(status.message().into());
            }
            Code::Unimplemented => {
                "it does not serve this call, so it is an older release, an agent or another program"
            }
            _ => status.message(),
        };
        self.unanswered(Failure::new(FailureKind::Refused, refusal))
    }

    fn unanswered(&self, mut failure: Failure) -> AggregatorError {
        if failure.kind == FailureKind::Tls {
            failure.detail = failure.detail.replace("the agent", "the aggregator");
        }
        AggregatorError::Unanswered {
            address: self.address.clone(),
            failure,
        }
    }

    /// The error for a stream that has ended before its time.
    pub fn ended_early(&self) -> AggregatorError {
        self.unanswered(Failure::new(FailureKind::Refused, "it ended the stream"))
    }
}

/// The replies of one call.
pub struct Replies<T> {
    stream: Streaming<T>,
    aggregator: Aggregator,
    connection: Connection,
}

impl<T> Replies<T> {
    /// `None` after the last. The connection's pings end the wait if the aggregator has gone.
    pub async fn next(&mut self) -> Result<Option<T>, AggregatorError> {
        let next = self.stream.message().await;
        next.map_err(|status| self.aggregator.explain(&self.connection, &status))
    }
}

/// A node's freshness as it is now, and not as it was when the aggregator last heard of it.
pub fn present_freshness(node: &ClusterNode) -> Option<Freshness> {
    node.freshness.map(|freshness| Freshness {
        age_ms: freshness.age_ms.saturating_add(node.silent_ms()),
        ..freshness
    })
}

pub(super) fn target_of(node: &ClusterNode) -> Option<Target> {
    Some(Target {
        name: Some(node.name.clone()),
        address: node.address.parse().ok()?,
    })
}
