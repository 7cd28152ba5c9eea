//! The task that turns the members' messages into views.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use gputopo_proto::v1::{EventBatch, WatchTopologyResponse};
use tokio::sync::{broadcast, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::stall::{AgentClock, LONGEST_PAUSE};
use crate::discovery::hosts::{Target, natural_order};
use crate::transport::failure::Failure;
use crate::transport::streams::{NodeStream, Update};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;
use crate::view::stored::Compressor;
use crate::view::update::apply;

/// Changes are published together, at most this often.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);
/// With nothing but heartbeats, a view is published this often, to keep its ages true.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The keeper runs at least this often, so that a longer gap shows that the process stood still.
const PULSE_INTERVAL: Duration = Duration::from_millis(500);

/// A view, and how far it can be relied on.
#[derive(Clone)]
pub(crate) struct Published {
    pub cluster: Arc<Cluster>,
    /// When the first view was made that has heard from every member, since the start or the last
    /// stall. `None` until there is one.
    caught_up_at: Option<Instant>,
    /// Whether any member has yet to answer or fail.
    has_newcomers: bool,
    /// When the keeper last ran.
    pulse_at: Instant,
}

impl Published {
    pub(super) fn empty() -> Self {
        Self {
            cluster: Arc::default(),
            caught_up_at: None,
            has_newcomers: true,
            pulse_at: Instant::now(),
        }
    }

    /// Since when the views have been current without a break. `None` while they are not.
    pub fn current_since(&self) -> Option<Instant> {
        let is_kept = self.pulse_at.elapsed() < LONGEST_PAUSE;
        self.caught_up_at.filter(|_| is_kept)
    }

    pub(super) fn is_settled(&self) -> bool {
        let is_empty = self.cluster.entries().is_empty();
        !self.has_newcomers && (is_empty || self.current_since().is_some())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// It has neither answered nor failed yet.
    New,
    /// All that we have read from it was sent before we woke from a stall.
    Behind {
        woke_at: Instant,
    },
    Current,
}

struct Member {
    entry: Entry,
    number: u64,
    standing: Standing,
    /// As of the last message that was current.
    clock: Option<AgentClock>,
}

impl Member {
    fn note_time(&mut self, message: &WatchTopologyResponse, is_new_connection: bool) {
        let clock = AgentClock::read(message, Instant::now());
        if let (Standing::Behind { woke_at }, Some(now), Some(before)) =
            (self.standing, clock, self.clock)
            && !is_new_connection
            && !now.is_after(woke_at, before)
        {
            return;
        }
        self.standing = Standing::Current;
        self.clock = clock;
    }
}

pub(super) struct Keeper {
    members: HashMap<Arc<Target>, Member>,
    joins: u64,
    compressor: Compressor,
    publisher: watch::Sender<Published>,
    events: broadcast::Sender<(String, EventBatch)>,
    /// These go out with the next view.
    held_events: Vec<(String, EventBatch)>,
    /// Whether anything has happened since the last view.
    has_news: bool,
}

impl Keeper {
    pub fn new(
        publisher: watch::Sender<Published>,
        events: broadcast::Sender<(String, EventBatch)>,
    ) -> Self {
        Self {
            members: HashMap::new(),
            joins: 0,
            compressor: Compressor::default(),
            publisher,
            events,
            held_events: Vec::new(),
            has_news: true,
        }
    }

    pub async fn run(mut self, mut updates: NodeStream<WatchTopologyResponse>) {
        let mut published_at = Instant::now();
        loop {
            let interval = if self.has_news {
                PUBLISH_INTERVAL
            } else {
                REFRESH_INTERVAL
            };
            let due = published_at + interval;
            let next = tokio::select! {
                biased;
                () = sleep_until(due.min(Instant::now() + PULSE_INTERVAL)) => None,
                Some(next) = updates.next() => Some(next),
            };
            self.pulse();
            match next {
                Some((target, update)) => self.absorb(target, update),
                None if Instant::now() < due => {}
                None => {
                    self.publish().await;
                    published_at = Instant::now();
                }
            }
        }
    }

    /// Notes that we are running, and whether we have stood still.
    fn pulse(&mut self) {
        let now = Instant::now();
        let pause = now.duration_since(self.publisher.borrow().pulse_at);
        let has_stalled = pause >= LONGEST_PAUSE;
        self.publisher.send_if_modified(|published| {
            published.pulse_at = now;
            published.caught_up_at.take_if(|_| has_stalled);
            has_stalled
        });
        if !has_stalled {
            return;
        }
        tracing::warn!("stood still for {pause:.1?}; waiting to hear from every member again");
        self.has_news = true;
        for member in self.members.values_mut() {
            // A member that has failed says no more until it is back.
            if member.entry.failure().is_none() {
                member.standing = Standing::Behind { woke_at: now };
            }
        }
    }

    fn absorb(&mut self, target: Arc<Target>, update: Update<WatchTopologyResponse>) {
        match update {
            Update::Joined => self.admit(target),
            Update::Left => self.has_news |= self.members.remove(&target).is_some(),
            Update::Failed(failure) => {
                if let Some(member) = self.members.get_mut(&target) {
                    member.entry = member.entry.clone().with_failure(failure);
                    member.standing = Standing::Current;
                    self.has_news = true;
                }
            }
            Update::Message { message, gap } => {
                self.absorb_message(&target, message, gap.is_some());
            }
        }
    }

    fn admit(&mut self, target: Arc<Target>) {
        self.joins += 1;
        let member = Member {
            entry: Entry::failed(&target, Failure::not_answered_yet()),
            number: self.joins,
            standing: Standing::New,
            clock: None,
        };
        self.members.insert(target, member);
        self.has_news = true;
    }

    fn absorb_message(
        &mut self,
        target: &Target,
        mut message: WatchTopologyResponse,
        is_new_connection: bool,
    ) {
        let Some(member) = self.members.get_mut(target) else {
            return;
        };
        let standing_before = member.standing;
        member.note_time(&message, is_new_connection);
        let batch = message.events.take().filter(has_news);
        let entry = apply(target, member.entry.clone(), message, &mut self.compressor);
        self.has_news |= batch.is_some()
            || member.standing != standing_before
            || !member.entry.is_same_as(&entry);
        self.held_events
            .extend(batch.map(|batch| (entry.name().into(), batch)));
        member.entry = entry;
    }

    fn has_any(&self, is_meant: fn(Standing) -> bool) -> bool {
        self.members
            .values()
            .any(|member| is_meant(member.standing))
    }

    async fn publish(&mut self) {
        let mut entries = Vec::with_capacity(self.members.len());
        for member in self.members.values() {
            let mut entry = member.entry.clone();
            entry.member_number = member.number;
            entries.push(entry);
        }
        // For a large cluster this takes milliseconds, which the runtime's other tasks must not wait.
        let cluster = match spawn_blocking(|| in_name_order(entries)).await {
            Ok(cluster) => cluster,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(_) => return,
        };
        self.has_news = false;
        self.pulse();

        let has_newcomers = self.has_any(|standing| standing == Standing::New);
        let has_caught_up =
            !self.members.is_empty() && !self.has_any(|standing| standing != Standing::Current);
        for events in self.held_events.drain(..) {
            // An error only means that nobody listens.
            let _ = self.events.send(events);
        }
        self.publisher.send_modify(|published| {
            published.cluster = Arc::new(cluster);
            published.has_newcomers = has_newcomers;
            if has_caught_up {
                published.caught_up_at.get_or_insert_with(Instant::now);
            }
        });
    }
}

fn in_name_order(mut entries: Vec<Entry>) -> Cluster {
    entries.sort_unstable_by(|a, b| {
        let by_name = natural_order(a.name()).cmp(&natural_order(b.name()));
        by_name.then_with(|| a.address().cmp(b.address()))
    });
    Cluster::new(entries)
}

fn has_news(batch: &EventBatch) -> bool {
    !batch.events.is_empty()
        || !batch.node_events.is_empty()
        || batch.missed > 0
        || batch.agent_restarted
}
