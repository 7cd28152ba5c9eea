//! Follows one node's stream, and reconnects when it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gputopo_proto::Encoded;
use gputopo_proto::v1::EventCursor;
use gputopo_shared::runtime::backoff::Backoff;
use tokio::time::{sleep, timeout};

use super::messages::Messages;
use super::subscription::Subscription;
use super::update::{Outlet, Update};
use crate::discovery::hosts::Target;
use crate::transport::client::Client;
use crate::transport::connection::{Connection, Peer};
use crate::transport::failure::{Failure, FailureKind};
use crate::transport::lending::Offer;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// When the reader leaves a message waiting this long, we hang up, and start again from the present
/// once it is back. The cursor keeps the events.
const READER_PATIENCE: Duration = Duration::from_secs(3);

/// What the followers of one merged stream have in common.
pub(super) struct Feed<S: Subscription> {
    pub client: Client,
    pub subscription: S,
    /// A node's stream is closed for good after this many messages.
    pub max_messages: Option<u64>,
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
    delivered_messages: u64,
}

/// The ways for a connection to end that are not the node's failure.
enum Ending {
    ReaderStalled,
    AllDelivered,
}

/// A call that the agent has begun to answer.
struct OpenStream<Message> {
    /// It is `None` if the agent ended the stream at once.
    first: Option<Encoded<Message>>,
    rest: Messages<Message>,
    connection: Connection,
}

impl<S: Subscription> Follower<S> {
    pub fn new(feed: Arc<Feed<S>>, target: Arc<Target>) -> Self {
        Self {
            feed,
            target,
            cursor: None,
            delivered_at: None,
            delivered_messages: 0,
        }
    }

    /// Runs until its task is aborted, or it has delivered all that is wanted.
    pub async fn run(mut self) {
        let mut backoff = retry_backoff();
        let mut reported_kind = None;
        loop {
            let connected_at = Instant::now();
            let failure = match self.relay_one_connection().await {
                Ok(Ending::AllDelivered) => return,
                Ok(Ending::ReaderStalled) => {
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

    async fn relay_one_connection(&mut self) -> Result<Ending, Failure> {
        let OpenStream {
            first: mut next,
            mut rest,
            connection,
        } = self.open().await?;
        let _offer = self.offer(&connection);
        let patience = self.feed.subscription.period() + self.feed.client.options().timeout;
        let mut gap = self.delivered_at.map(|at| at.elapsed());
        let mut seen = S::Seen::default();
        while let Some(encoded) = next {
            let Ok(Ok(permit)) = timeout(READER_PATIENCE, self.feed.outlet.0.reserve()).await
            else {
                return Ok(Ending::ReaderStalled);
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
            self.delivered_messages += 1;
            if Some(self.delivered_messages) == self.feed.max_messages {
                return Ok(Ending::AllDelivered);
            }

            next = timeout(patience, rest.next())
                .await
                .map_err(|_| Failure::silent(patience))?
                .map_err(|status| connection.explain(&status))?;
        }
        let detail = "the agent ended the stream";
        Err(Failure::new(FailureKind::Refused, detail))
    }

    /// Lets the client's other calls use the connection of a watch.
    fn offer(&self, connection: &Connection) -> Option<Offer> {
        let lender = self.feed.client.lender.as_ref()?;
        let address = self.target.address.clone();
        (S::PEER == Peer::WatchedAgent).then(|| lender.offer(address, connection.clone()))
    }

    /// The first message is awaited here, so that it counts towards the timeout of the call.
    async fn open(&self) -> Result<OpenStream<S::Message>, Failure> {
        let request = self.feed.subscription.resumed_at(self.cursor);
        let client = &self.feed.client;
        let call = client.call_as(S::PEER, &self.target.address, |connection| async move {
            let started = Instant::now();
            let mut rest = Messages::open(connection.clone(), S::PATH, &request).await?;
            let first = rest.next().await?;
            // Using up our turn keeps thousands of whole nodes from piling up before the reader. The
            // allocator would never give their memory back.
            if S::PEER == Peer::WatchedAgent {
                let rest_of_turn = client.turn_time().saturating_sub(started.elapsed());
                drop(timeout(rest_of_turn, self.wait_for_reader()).await);
            }
            Ok(OpenStream {
                first,
                rest,
                connection,
            })
        });
        // It is boxed so that an open stream does not carry the size of its opening.
        Box::pin(call).await
    }
}
