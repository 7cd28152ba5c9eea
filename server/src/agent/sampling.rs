//! The loop that polls the collectors at the pace that subscribers set, and publishes what comes
//! back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gputopo_proto::v1::{Node, Vendor};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::options::Backend;
use super::recollection::Recollection;
use crate::collector::supervisor::{News, Supervisor};
use crate::hub::Hub;
use crate::sources::SourceKind;
use crate::sources::opened::Roots;
use crate::sources::protocol::{Poll, Start};
use crate::state::NodeState;

/// Unwatched, telemetry is read once a second, and links twice.
const IDLE_TELEMETRY_MS: u64 = 1000;
const TOPOLOGY_MS: u64 = 500;
/// How long a sample waits for a GPU that answered the poll before.
const SAMPLE_DEADLINE: Duration = Duration::from_millis(250);

const NEWS_BACKLOG: usize = 256;
/// How long the collectors get to end. It leaves time to close the listeners within a second.
const STOP_DEADLINE: Duration = Duration::from_millis(700);

/// A poll whose sample is not out yet.
#[derive(Clone, Copy)]
struct OpenSample {
    polled_ms: u64,
    deadline: Instant,
}

pub struct Sampling {
    hub: Arc<Hub>,
    state: NodeState,
    recollection: Recollection,
    news: mpsc::Receiver<(SourceKind, News)>,
    polls: watch::Sender<Poll>,
    orders: BTreeMap<SourceKind, watch::Sender<Option<Start>>>,
    supervisors: JoinSet<()>,
    /// The last poll, on the hub's clock.
    polled_ms: u64,
    open_sample: Option<OpenSample>,
    is_serving: bool,
}

impl Sampling {
    pub fn start(
        hub: Arc<Hub>,
        mut recollection: Recollection,
        backends: &[Backend],
        roots: &Roots,
    ) -> Self {
        let vendors: Vec<Vendor> = backends.iter().map(Backend::vendor).collect();
        let kinds = SourceKind::all_for(&vendors);
        let (news_sender, news) = mpsc::channel(NEWS_BACKLOG);
        let polls = watch::Sender::new(Poll {
            at_ms: 0,
            telemetry: true,
            topology: true,
        });
        let mut supervisors = JoinSet::new();
        let mut orders = BTreeMap::new();
        for &kind in &kinds {
            let order = watch::Sender::new(None);
            let supervisor =
                Supervisor::new(kind, roots.clone(), polls.subscribe(), news_sender.clone());
            supervisors.spawn(supervisor.run(order.subscribe()));
            orders.insert(kind, order);
        }
        let mut state = NodeState::new(&kinds, vendors);
        recollection.resume(&mut state, &hub);
        let mut sampling = Self {
            hub,
            state,
            recollection,
            news,
            polls,
            orders,
            supervisors,
            polled_ms: 0,
            open_sample: None,
            is_serving: false,
        };
        sampling.publish_topology();
        sampling
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.state.has_heard_from_all()
    }

    /// Until this call the node is still taking shape, which is no news to anybody.
    pub fn publish_first(&mut self) {
        self.is_serving = true;
        self.publish_topology();
        self.publish_sample(self.polled_ms);
    }

    /// Waits for one thing to do, and does it. Nothing is lost when this is cancelled.
    pub async fn step(&mut self) {
        let next_telemetry_ms = self.hub.pace.next_due_ms(self.polled_ms, IDLE_TELEMETRY_MS);
        let next_poll_ms =
            next_telemetry_ms.min((self.polled_ms + 1).next_multiple_of(TOPOLOGY_MS));
        let sample_deadline = self.open_sample.map(|sample| sample.deadline);
        tokio::select! {
            () = sleep_until(self.hub.clock.instant_at(next_poll_ms)) => self.poll(next_poll_ms),
            () = sleep_until(sample_deadline.unwrap_or_else(Instant::now)), if sample_deadline.is_some() => self.close_sample(),
            () = self.hub.pace.changed() => {}
            Some(first) = self.news.recv() => self.absorb(first),
        }
    }

    fn poll(&mut self, due_ms: u64) {
        let since_ms = self.polled_ms;
        // After a stall, or when a faster subscriber has just come, missed polls are skipped.
        self.polled_ms = due_ms.max(self.hub.clock.uptime_ms());
        let telemetry = self.hub.pace.next_due_ms(since_ms, IDLE_TELEMETRY_MS) <= self.polled_ms;
        let topology = self.polled_ms / TOPOLOGY_MS > since_ms / TOPOLOGY_MS;
        if telemetry {
            self.close_sample();
            self.open_sample = Some(OpenSample {
                polled_ms: self.polled_ms,
                deadline: Instant::now() + SAMPLE_DEADLINE,
            });
        }
        if topology {
            if self.is_serving {
                self.recollection
                    .act_on_requests(&mut self.state, &self.hub);
            }
            // GPUs go stale, and errors grow old, without any report saying so.
            self.publish_topology();
            self.recollection.finish_requests();
        }
        self.polls.send_replace(Poll {
            at_ms: self.polled_ms,
            telemetry,
            topology,
        });
        self.close_sample_if_whole();
    }

    fn absorb(&mut self, first: (SourceKind, News)) {
        let mut changed = false;
        // A storm of news must leave time for polls and calls.
        let waiting = std::iter::from_fn(|| self.news.try_recv().ok()).take(NEWS_BACKLOG);
        for (kind, news) in std::iter::once(first).chain(waiting) {
            changed |= self.state.absorb(kind, news, self.hub.clock.uptime_ms());
        }
        if changed || !self.is_serving {
            self.publish_topology();
        }
        self.hub.set_oldest_reading(self.state.oldest_reading_ms());
        self.close_sample_if_whole();
    }

    fn close_sample_if_whole(&mut self) {
        if let Some(sample) = self.open_sample
            && self
                .state
                .has_answered(sample.polled_ms, self.hub.clock.uptime_ms())
        {
            self.close_sample();
        }
    }

    fn close_sample(&mut self) {
        if let Some(sample) = self.open_sample.take() {
            self.publish_sample(sample.polled_ms);
        }
    }

    fn publish_sample(&mut self, at_ms: u64) {
        self.hub
            .publish_sample(at_ms, self.state.telemetry(self.hub.clock.uptime_ms()));
    }

    fn publish_topology(&mut self) {
        let now_ms = self.hub.clock.uptime_ms();
        let mut assembly = self.recollection.observe(&mut self.state, now_ms);
        self.give_orders(&assembly.node, now_ms);
        if !self.is_serving {
            return self.recollection.publish_events(assembly.events, &self.hub);
        }
        self.recollection.judge(&mut assembly, now_ms);
        self.hub
            .publish_fabric_counters(self.state.fabric_counters(&assembly.node, now_ms));
        self.correct_last_sample(&assembly.node);
        self.hub.publish_host_counters(self.state.host_counters());
        self.recollection.publish(assembly, &self.hub);
    }

    /// A new subscriber gets the last sample at once, and it must not call a lost GPU well.
    fn correct_last_sample(&mut self, node: &Node) {
        let last = self.hub.sample.borrow().clone();
        let sampled = last.devices.iter().map(|gpu| gpu.status);
        let present = node.devices.iter().map(|gpu| gpu.status);
        if let Some(at_ms) = last.at_ms
            && sampled.ne(present)
        {
            self.publish_sample(at_ms);
        }
    }

    fn give_orders(&mut self, node: &Node, now_ms: u64) {
        for (kind, orders) in &self.orders {
            let order = self.state.order_for(*kind, node, now_ms);
            if *orders.borrow() != order {
                orders.send_replace(order);
            }
        }
    }

    pub fn release(&mut self) {
        tracing::info!("letting go of the GPUs");
        self.state.release();
        self.publish_topology();
    }

    pub fn take_back(&mut self) {
        tracing::info!("taking back the GPUs");
        self.state.take_back();
        self.publish_topology();
    }

    /// Ends the collectors. One that is stuck in the kernel is not waited for.
    pub async fn stop(self) {
        self.recollection.close();
        drop(self.orders);
        drop(self.news);
        let _ = tokio::time::timeout(STOP_DEADLINE, self.supervisors.join_all()).await;
    }
}
