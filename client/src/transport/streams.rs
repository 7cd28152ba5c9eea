//! Any number of nodes' streams as one, each reconnecting by itself.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::Stream;
use gputopo_proto::Encoded;
use gputopo_proto::v1::*;
use gputopo_proto::wire::gpu_topology_client::GpuTopologyClient;
use gputopo_shared::topology::node;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use crate::discovery::hosts::Target;
use crate::discovery::members::{Members, Membership};
use crate::input::InputError;
use crate::transport::client::{Client, MAX_REPLY_BYTES};
use crate::transport::connection::{Connection, Failure};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const MEMBERS_REFRESH: Duration = Duration::from_secs(2);
/// When the reader leaves a message waiting this long, we hang up, and start again from the present
/// once it is back. The cursor keeps the events.
const READER_PATIENCE: Duration = Duration::from_secs(3);
const HEARTBEAT: Duration = Duration::from_secs(5);

/// What a merged stream says of one node.
#[derive(Debug)]
pub enum Update<M> {
    /// The node has become a member, and has not answered yet.
    Joined,
    /// `gap` is set on the first message after an outage or a stall, and is its length.
    Message { message: M, gap: Option<Duration> },
    /// Sent when the node fails, and when the cause changes. We keep trying.
    Failed(Failure),
    /// The node is no longer a member.
    Left,
}

type Item<M> = (Arc<Target>, Update<M>);

/// The updates of all members. It never ends; drop it to disconnect.
pub struct NodeStream<M> {
    updates: mpsc::Receiver<Item<M>>,
    _membership: AbortOnDropHandle<()>,
}

impl<M> Stream for NodeStream<M> {
    type Item = Item<M>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Item<M>>> {
        self.updates.poll_recv(context)
    }
}

/// A streaming RPC that can be resumed.
trait Subscription: Clone + Send + Sync + 'static {
    type Message: prost::Message + Default + 'static;

    fn open(
        self,
        agent: GpuTopologyClient<Connection>,
        resume: Option<EventCursor>,
    ) -> impl Future<Output = Result<Streaming<Encoded<Self::Message>>, Status>> + Send;

    /// The longest silence of a healthy agent.
    fn period(&self) -> Duration;

    fn cursor(message: &Self::Message) -> Option<EventCursor>;

    /// A message that fails this ends the connection. `gpus` is the count so far on it.
    fn validate(_: &Self::Message, _gpus: &mut Option<usize>) -> Result<(), String> {
        Ok(())
    }
}

impl Subscription for StreamTelemetryRequest {
    type Message = StreamTelemetryResponse;

    async fn open(
        self,
        mut agent: GpuTopologyClient<Connection>,
        resume: Option<EventCursor>,
    ) -> Result<Streaming<Encoded<Self::Message>>, Status> {
        Ok(agent
            .stream_telemetry(Self { resume, ..self })
            .await?
            .into_inner())
    }

    fn period(&self) -> Duration {
        // The second sample can come half a second late, to fall in with other subscribers.
        Duration::from_millis(u64::from(self.interval_ms.max(1000)) * 3 / 2)
    }

    fn cursor(message: &Self::Message) -> Option<EventCursor> {
        message.events.as_ref()?.cursor
    }
}

impl Subscription for WatchTopologyRequest {
    type Message = WatchTopologyResponse;

    async fn open(
        self,
        mut agent: GpuTopologyClient<Connection>,
        resume: Option<EventCursor>,
    ) -> Result<Streaming<Encoded<Self::Message>>, Status> {
        Ok(agent
            .watch_topology(Self { resume, ..self })
            .await?
            .into_inner())
    }

    fn period(&self) -> Duration {
        Duration::from_millis(self.heartbeat_ms.into())
    }

    fn validate(message: &Self::Message, gpus: &mut Option<usize>) -> Result<(), String> {
        use watch_topology_response::Update;
        match (&message.update, *gpus) {
            (Some(Update::Node(whole)), _) => {
                node::validate(whole).map(|()| *gpus = Some(whole.devices.len()))
            }
            (_, None) => Err("the stream does not start with the whole node".into()),
            (Some(Update::Change(change)), Some(count)) => {
                change.devices.iter().try_for_each(|gpu| {
                    if (gpu.index as usize) < count {
                        node::validate_gpu(gpu)
                    } else {
                        Err("a change to an unknown GPU".into())
                    }
                })
            }
            (None, _) => Ok(()),
        }
    }

    fn cursor(message: &Self::Message) -> Option<EventCursor> {
        message.events.as_ref()?.cursor
    }
}

impl Client {
    /// The members' telemetry. Each event comes once, also across reconnections.
    pub fn telemetry(
        &self,
        members: Members,
        request: StreamTelemetryRequest,
    ) -> Result<NodeStream<StreamTelemetryResponse>, InputError> {
        self.merge(members, request)
    }

    /// The members' nodes, changes and events. Each connection starts with the whole node.
    pub fn watch(&self, members: Members) -> Result<NodeStream<WatchTopologyResponse>, InputError> {
        self.merge(
            members,
            WatchTopologyRequest {
                resume: None,
                heartbeat_ms: HEARTBEAT.as_millis() as u32,
            },
        )
    }

    fn merge<S: Subscription>(
        &self,
        members: Members,
        subscription: S,
    ) -> Result<NodeStream<S::Message>, InputError> {
        let membership = Membership::new(members)?;
        // No queue: what waited in one would be old by the time it was read.
        let (sender, updates) = mpsc::channel(1);
        let membership = tokio::spawn(keep_membership(
            self.clone(),
            membership,
            subscription,
            sender,
        ));
        Ok(NodeStream {
            updates,
            _membership: AbortOnDropHandle::new(membership),
        })
    }
}

async fn keep_membership<S: Subscription>(
    client: Client,
    mut membership: Membership,
    subscription: S,
    updates: mpsc::Sender<Item<S::Message>>,
) {
    let mut followers = HashMap::<Arc<Target>, AbortOnDropHandle<()>>::new();
    loop {
        let targets = membership.targets();
        let wanted: HashSet<&Target> = targets.iter().collect();
        let gone: Vec<_> = followers
            .extract_if(|target, _| !wanted.contains(&**target))
            .map(|(target, _)| (target, Update::Left))
            .collect();
        let new: Vec<Arc<Target>> = targets
            .iter()
            .filter(|target| !followers.contains_key(*target))
            .cloned()
            .map(Arc::new)
            .collect();
        // All joins come first, so that a reader knows whom it is waiting for.
        for update in gone
            .into_iter()
            .chain(new.iter().map(|target| (target.clone(), Update::Joined)))
        {
            let _ = updates.send(update).await;
        }
        for target in new {
            let follower = Follower {
                client: client.clone(),
                target: target.clone(),
                subscription: subscription.clone(),
                updates: updates.clone(),
                cursor: None,
                delivered_at: None,
            };
            followers.insert(target, AbortOnDropHandle::new(tokio::spawn(follower.run())));
        }
        if !membership.can_change() {
            return std::future::pending().await;
        }
        sleep(MEMBERS_REFRESH).await;
        let Ok(refreshed) = tokio::task::spawn_blocking(|| membership.refreshed()).await else {
            return;
        };
        membership = refreshed;
    }
}

struct Follower<S: Subscription> {
    client: Client,
    target: Arc<Target>,
    subscription: S,
    updates: mpsc::Sender<Item<S::Message>>,
    cursor: Option<EventCursor>,
    delivered_at: Option<Instant>,
}

/// A random time from half the step to all of it, so that a cluster's clients do not return together.
fn retry_delay(failures: u32) -> Duration {
    let step = LONGEST_RETRY.min(FIRST_RETRY * (1 << failures.min(16)));
    step.mul_f64(0.5 + fastrand::f64() / 2.0)
}

impl<S: Subscription> Follower<S> {
    async fn run(mut self) {
        let (mut failures, mut reported) = (0, None);
        loop {
            let connected_at = Instant::now();
            let Err(failure) = self.follow().await else {
                drop(self.updates.reserve().await);
                continue;
            };
            if self.delivered_at.is_some_and(|at| at > connected_at) {
                reported = None;
                // An agent that answers once and hangs up must not be called in a tight loop.
                failures = if connected_at.elapsed() > LONGEST_RETRY {
                    0
                } else {
                    failures
                };
            }
            if reported.replace(failure.kind) != Some(failure.kind) {
                let _ = self
                    .updates
                    .send((self.target.clone(), Update::Failed(failure)))
                    .await;
            }
            sleep(retry_delay(failures)).await;
            failures += 1;
        }
    }

    /// Relays one connection's messages. `Ok` means that the reader has stalled.
    async fn follow(&mut self) -> Result<(), Failure> {
        let (subscription, cursor) = (self.subscription.clone(), self.cursor);
        let open = |connection: Connection| async move {
            let mut stream = subscription
                .open(
                    GpuTopologyClient::new(connection.clone())
                        .max_decoding_message_size(MAX_REPLY_BYTES),
                    cursor,
                )
                .await?;
            Ok((stream.message().await?, stream, connection))
        };
        let (mut next, mut stream, connection) =
            self.client.call(&self.target.address, open).await?;
        let silence = self.subscription.period() + self.client.options().timeout;
        let (mut gap, mut gpus) = (self.delivered_at.map(|at| at.elapsed()), None);
        loop {
            let encoded = next.ok_or_else(|| {
                Failure::new(
                    crate::transport::connection::FailureKind::Refused,
                    "the agent ended the stream",
                )
            })?;
            let Ok(Ok(place)) = timeout(READER_PATIENCE, self.updates.reserve()).await else {
                return Ok(());
            };
            // Only now: thousands can be waiting for the reader, and decoded they are four times the size.
            let message = encoded.to_message().map_err(Failure::garbled)?;
            drop(encoded);
            S::validate(&message, &mut gpus).map_err(Failure::garbled)?;
            (self.cursor, self.delivered_at) =
                (S::cursor(&message).or(self.cursor), Some(Instant::now()));
            place.send((
                self.target.clone(),
                Update::Message {
                    message,
                    gap: gap.take(),
                },
            ));
            next = timeout(silence, stream.message())
                .await
                .map_err(|_| Failure::silent(silence))?
                .map_err(|status| connection.explain(&status))?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_spread_out_grow_and_are_capped() {
        fastrand::seed(1);
        for (failures, step) in [
            (0, FIRST_RETRY),
            (2, FIRST_RETRY * 4),
            (9, LONGEST_RETRY),
            (u32::MAX, LONGEST_RETRY),
        ] {
            let delays: HashSet<Duration> = (0..50).map(|_| retry_delay(failures)).collect();
            assert!(
                delays.len() > 40 && delays.iter().all(|delay| (step / 2..=step).contains(delay)),
                "{failures}"
            );
        }
    }
}
