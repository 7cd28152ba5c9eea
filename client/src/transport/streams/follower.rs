//! Follows one node's stream, and reconnects when it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gputopo_proto::Encoded;
use gputopo_proto::v1::EventCursor;
use gputopo_proto::wire::gpu_topology_client::GpuTopologyClient;
use gputopo_shared::runtime::backoff::Backoff;
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use super::subscription::Subscription;
use super::update::{Outlet, Update};
use crate::discovery::hosts::Target;
use crate::transport::client::{Client, MAX_REPLY_BYTES};
use crate::transport::connection::Connection;
use crate::transport::failure::{Failure, FailureKind};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// When the reader leaves a message waiting this long, we hang up, and start again from the present
/// once it is back. The cursor keeps the events.
const READER_PATIENCE: Duration = Duration::from_secs(3);

/// What the followers of one merged stream have in common.
pub(super) struct Feed<S: Subscription> {
    pub client: Client,
    pub subscription: S,
    pub outlet: Outlet<S::Message>,
}

/// The waits between attempts to open a stream.
pub(crate) fn retry_backoff() -> Backoff {
    Backoff::new(FIRST_RETRY, LONGEST_RETRY)
}

pub(super) struct Follower<S: Subscription> {
    feed: Arc<Feed<S>>,
    target: Arc<Target>,
    /// The last event that the reader has been given.
    cursor: Option<EventCursor>,
    /// When the reader was last given a message.
    delivered_at: Option<Instant>,
}

/// The only way for a connection to end that is not the node's failure.
struct ReaderStalled;

/// A call that the agent has begun to answer.
struct OpenStream<Message> {
    /// It is `None` if the agent ended the stream at once.
    first: Option<Encoded<Message>>,
    rest: Streaming<Encoded<Message>>,
    connection: Connection,
}

impl<S: Subscription> Follower<S> {
    pub fn new(feed: Arc<Feed<S>>, target: Arc<Target>) -> Self {
        Self {
            feed,
            target,
            cursor: None,
            delivered_at: None,
        }
    }

    /// Runs until its task is aborted.
    pub async fn run(mut self) {
        let mut backoff = retry_backoff();
        let mut reported_kind = None;
        loop {
            let connected_at = Instant::now();
            let failure = match self.relay_one_connection().await {
                Ok(ReaderStalled) => {
                    self.wait_for_reader().await;
                    continue;
                }
                Err(failure) => failure,
            };
            let has_delivered = self.delivered_at.is_some_and(|at| at > connected_at);
            // An agent that answers once and hangs up must not be called in a tight loop.
            if has_delivered && connected_at.elapsed() > LONGEST_RETRY {
                backoff.reset();
            }
            if has_delivered || reported_kind != Some(failure.kind) {
                reported_kind = Some(failure.kind);
                let update = Update::Failed(failure);
                self.feed.outlet.send(self.target.clone(), update).await;
            }
            sleep(backoff.next_wait_with_jitter()).await;
        }
    }

    async fn wait_for_reader(&self) {
        drop(self.feed.outlet.0.reserve().await);
    }

    async fn relay_one_connection(&mut self) -> Result<ReaderStalled, Failure> {
        let OpenStream {
            first: mut next,
            mut rest,
            connection,
        } = self.open().await?;
        let patience = self.feed.subscription.period() + self.feed.client.options().timeout;
        let mut gap = self.delivered_at.map(|at| at.elapsed());
        let mut seen = S::Seen::default();
        while let Some(encoded) = next {
            let Ok(Ok(permit)) = timeout(READER_PATIENCE, self.feed.outlet.0.reserve()).await
            else {
                return Ok(ReaderStalled);
            };
            // Thousands of messages can be waiting for the reader, and decoding makes each four
            // times the size. So it is left until now.
            let message = encoded.to_message().map_err(Failure::garbled)?;
            drop(encoded);
            S::validate(&message, &mut seen)?;

            self.cursor = S::cursor(&message).or(self.cursor);
            self.delivered_at = Some(Instant::now());
            let gap = gap.take();
            permit.send((self.target.clone(), Update::Message { message, gap }));

            next = timeout(patience, rest.message())
                .await
                .map_err(|_| Failure::silent(patience))?
                .map_err(|status| connection.explain(&status))?;
        }
        let detail = "the agent ended the stream";
        Err(Failure::new(FailureKind::Refused, detail))
    }

    /// The first message is awaited here, so that it counts towards the timeout of the call.
    async fn open(&self) -> Result<OpenStream<S::Message>, Failure> {
        let subscription = self.feed.subscription.clone();
        let client = &self.feed.client;
        let call = client.call(&self.target.address, |connection| async move {
            let agent = GpuTopologyClient::new(connection.clone())
                .max_decoding_message_size(MAX_REPLY_BYTES);
            let mut rest = subscription.open(agent, self.cursor).await?;
            let first = rest.message().await?;
            Ok(OpenStream {
                first,
                rest,
                connection,
            })
        });
        call.await
    }
}
