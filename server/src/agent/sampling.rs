//! The loop that polls the collectors at the pace that subscribers set, and publishes what comes
//! back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gputopo_proto::v1::{Node, Vendor};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::cli::Backend;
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

pub struct Sampling {
    hub: Arc<Hub>,
    state: NodeState,
    news: mpsc::Receiver<(SourceKind, News)>,
    polls: watch::Sender<Poll>,
    orders: BTreeMap<SourceKind, watch::Sender<Option<Start>>>,
    supervisors: JoinSet<()>,
    /// The last poll, on the hub's clock.
    polled_ms: u64,
    /// The poll whose sample is not out yet, and how long it may wait.
    open_sample: Option<(u64, Instant)>,
    is_serving: bool,
}

impl Sampling {
    pub fn start(hub: Arc<Hub>, backends: &[Backend], roots: &Roots) -> Self {
        let mut vendors = vec![Vendor::Unspecified];
        if backends.contains(&Backend::Nvidia) {
            vendors.push(Vendor::Nvidia);
        }
        if backends.contains(&Backend::Amd) {
            vendors.push(Vendor::Amd);
        }
        let kinds = SourceKind::all_for(&vendors);
        let (news_sender, news) = mpsc::channel(256);
        let polls = watch::Sender::new(Poll {
            at_ms: 0,
            telemetry: true,
            topology: true,
        });
        let mut supervisors = JoinSet::new();
        let mut supervise = |kind| {
            let orders = watch::Sender::new(None);
            let supervisor =
                Supervisor::new(kind, roots.clone(), polls.subscribe(), news_sender.clone());
            supervisors.spawn(supervisor.run(orders.subscribe()));
            (kind, orders)
        };
        let orders = kinds.iter().copied().map(&mut supervise).collect();
        let state = NodeState::new(&kinds, vendors);
        let mut sampling = Self {
            hub,
            state,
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
        self.publish_topology();
        self.publish_sample(self.polled_ms);
        self.is_serving = true;
    }

    /// Waits for one thing to do, and does it. Nothing is lost when this is cancelled.
    pub async fn step(&mut self) {
        let next_telemetry_ms = self.hub.pace.next_due_ms(self.polled_ms, IDLE_TELEMETRY_MS);
        let next_poll_ms =
            next_telemetry_ms.min((self.polled_ms + 1).next_multiple_of(TOPOLOGY_MS));
        let sample_deadline = self.open_sample.map(|(_, deadline)| deadline);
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
            self.open_sample = Some((self.polled_ms, Instant::now() + SAMPLE_DEADLINE));
        }
        if topology {
            // GPUs go stale, and errors grow old, without any report saying so.
            self.publish_topology();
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
        for (kind, news) in
            std::iter::once(first).chain(std::iter::from_fn(|| self.news.try_recv().ok()))
        {
            changed |= self.state.absorb(kind, news, self.hub.clock.uptime_ms());
        }
        if changed || !self.is_serving {
            self.publish_topology();
        }
        self.hub.set_oldest_reading(self.state.oldest_reading_ms());
        self.close_sample_if_whole();
    }

    fn close_sample_if_whole(&mut self) {
        if self
            .open_sample
            .is_some_and(|(at_ms, _)| self.state.has_answered(at_ms, self.hub.clock.uptime_ms()))
        {
            self.close_sample();
        }
    }

    fn close_sample(&mut self) {
        if let Some((at_ms, _)) = self.open_sample.take() {
            self.publish_sample(at_ms);
        }
    }

    fn publish_sample(&mut self, at_ms: u64) {
        self.hub
            .publish_sample(at_ms, self.state.telemetry(self.hub.clock.uptime_ms()));
    }

    fn publish_topology(&mut self) {
        let (node, events) = self.state.assemble(self.hub.clock.uptime_ms());
        self.give_orders(&node);
        self.hub
            .publish_fabric_counters(self.state.fabric_counters(&node));
        // A new subscriber gets the last sample at once, and it must not call a lost GPU well.
        let last = self.hub.sample.borrow().clone();
        let statuses_differ = !last
            .devices
            .iter()
            .map(|gpu| gpu.status)
            .eq(node.devices.iter().map(|gpu| gpu.status));
        if let Some(at_ms) = last.at_ms.filter(|_| statuses_differ) {
            self.publish_sample(at_ms);
        }
        let is_stale = self.state.is_stale(&node);
        self.hub.publish_node(node, is_stale, self.is_serving);
        self.hub.publish_events(events);
    }

    fn give_orders(&mut self, node: &Node) {
        for (kind, orders) in &self.orders {
            let order = self.state.order_for(*kind, node);
            if *orders.borrow() != order {
                orders.send_replace(order);
            }
        }
    }

    pub fn set_released(&mut self, released: bool) {
        tracing::info!(
            "{} the GPUs",
            if released {
                "letting go of"
            } else {
                "taking back"
            }
        );
        self.state.set_released(released);
        self.publish_topology();
    }

    /// Ends the collectors. One that is stuck in the kernel is not waited for.
    pub async fn stop(self) {
        drop((self.orders, self.news));
        let _ = tokio::time::timeout(Duration::from_millis(700), self.supervisors.join_all()).await;
    }
}
