//! The subscribers to `WatchCluster`. One holds no queue of changes, only a cursor, so one that
//! falls behind skips to the present.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures_util::{Stream, stream};
use gputopo_proto::Encoded;
use gputopo_proto::v1::{ClusterCursor, WatchClusterRequest, WatchClusterResponse};
use tokio::sync::Mutex;
use tonic::Status;

use super::catalogue::{Catalogue, Detail};
use super::paging::{Room, bytes_in_list, names_in};
use super::views::{Moment, Views};

/// Replies are small, because a subscriber that has stopped reading makes us hold one or two.
const REPLY_BYTES: usize = 64 * 1024;

/// The revision in the cursor of a client that does not hold every node yet.
const NO_REVISION: u64 = 0;

type Reply = Encoded<WatchClusterResponse>;

/// What the subscribers of one process share.
#[derive(Default)]
pub(super) struct Watches {
    /// Its random keys make the cursors of one process worthless to another.
    epochs: RandomState,
    turn: Arc<Mutex<()>>,
}

impl Watches {
    /// Gives what the client lacks, and then the changes and events as they come.
    pub async fn subscribe(
        &self,
        mut views: Views,
        request: &WatchClusterRequest,
    ) -> Result<impl Stream<Item = Result<Reply, Status>> + use<>, Status> {
        let detail = Detail::from_states_only(request.states_only);
        let names = names_in(&request.nodes)?.into_iter().collect();
        let epoch = self.epochs.hash_one((detail, &request.nodes));
        let moment = views.moment().await;
        let cursor = starting_point(request.resume, epoch, &moment);
        let watcher = Watcher {
            views,
            turn: self.turn.clone(),
            detail,
            names,
            must_announce_resync: cursor.revision == NO_REVISION,
            cursor,
            pass: Some(Pass::to(moment)),
        };
        Ok(stream::try_unfold(watcher, |mut watcher| async move {
            Ok(Some((watcher.next_reply().await?, watcher)))
        }))
    }
}

fn starting_point(resume: Option<ClusterCursor>, epoch: u64, now: &Moment) -> ClusterCursor {
    let Some(mut cursor) = resume.filter(|cursor| cursor.epoch == epoch) else {
        return ClusterCursor {
            epoch,
            revision: NO_REVISION,
            event_batches: now.event_batches,
        };
    };
    if !now.view.catalogue().can_resume_from(cursor.revision) {
        cursor.revision = NO_REVISION;
    }
    cursor.event_batches = cursor.event_batches.min(now.event_batches);
    cursor
}

/// The replies that bring a client to one moment: departures, then nodes, then events.
struct Pass {
    catalogue: Arc<Catalogue>,
    event_batches: u64,
    departures_done: usize,
    nodes_done: usize,
}

impl Pass {
    fn to(moment: Moment) -> Self {
        Self {
            catalogue: moment.view.catalogue().clone(),
            event_batches: moment.event_batches,
            departures_done: 0,
            nodes_done: 0,
        }
    }
}

/// A reply in the making. Each `add` of the watcher says whether all that it had has fitted.
struct Draft {
    header: WatchClusterResponse,
    /// The nodes and events, which are never decoded.
    body: Reply,
    room: Room,
}

struct Watcher {
    views: Views,
    turn: Arc<Mutex<()>>,
    detail: Detail,
    /// Empty means all.
    names: HashSet<String>,
    must_announce_resync: bool,
    /// What the client has, once it has read all our replies.
    cursor: ClusterCursor,
    /// `None` while the client is up to date.
    pass: Option<Pass>,
}

impl Watcher {
    async fn next_reply(&mut self) -> Result<Reply, Status> {
        let mut pass = match self.pass.take() {
            Some(pass) => pass,
            None => self.next_pass().await?,
        };
        self.wait_for_turn().await;
        let mut draft = Draft {
            header: WatchClusterResponse::default(),
            body: Reply::default(),
            room: Room::new(REPLY_BYTES),
        };
        let complete = self.add_departures(&mut pass, &mut draft)
            && self.add_nodes(&mut pass, &mut draft)
            && self.add_events(&pass, &mut draft);
        if complete {
            self.cursor.revision = pass.catalogue.revision;
        }
        draft.body.add(&WatchClusterResponse {
            complete,
            revision: pass.catalogue.revision,
            cursor: Some(self.cursor),
            resync: std::mem::take(&mut self.must_announce_resync),
            ..draft.header
        });
        self.pass = (!complete).then_some(pass);
        Ok(draft.body)
    }

    async fn next_pass(&mut self) -> Result<Pass, Status> {
        self.views.changed().await;
        let pass = Pass::to(self.views.moment().await);
        if !pass.catalogue.can_resume_from(self.cursor.revision) {
            return Err(Status::unavailable(
                "this watch has fallen too far behind; connect again",
            ));
        }
        Ok(pass)
    }

    /// Only one subscriber gets a reply each time the runtime goes round its tasks. So however many
    /// are catching up, other calls and the members' messages wait for one reply at most.
    async fn wait_for_turn(&self) {
        let turn = self.turn.clone();
        // It is a task of its own, because a stream whose reader has stopped is not polled, and
        // would keep the turn.
        let waiting = tokio::spawn(async move {
            let _turn = turn.lock().await;
            tokio::task::yield_now().await;
        });
        drop(waiting.await);
    }

    fn wants(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.contains(name)
    }

    fn add_departures(&self, pass: &mut Pass, draft: &mut Draft) -> bool {
        if self.cursor.revision == NO_REVISION {
            return true;
        }
        let departed = pass.catalogue.departed_since(self.cursor.revision);
        for name in departed.skip(pass.departures_done) {
            if self.wants(name) {
                if !draft.room.take(name.len()) {
                    return false;
                }
                draft.header.removed.push(name.into());
            }
            pass.departures_done += 1;
        }
        true
    }

    fn add_nodes(&self, pass: &mut Pass, draft: &mut Draft) -> bool {
        if self.cursor.revision == pass.catalogue.revision {
            return true;
        }
        for position in &pass.catalogue.member_order[pass.nodes_done..] {
            let listing = &pass.catalogue.listings[*position];
            if listing.changed_at_revision > self.cursor.revision && self.wants(listing.name()) {
                let node = listing.message(self.detail);
                if !draft.room.take(bytes_in_list(&node)) {
                    return false;
                }
                draft.body.add_node(&node);
            }
            pass.nodes_done += 1;
        }
        true
    }

    fn add_events(&mut self, pass: &Pass, draft: &mut Draft) -> bool {
        let log = self.views.events();
        let kept = log.starting_at(self.cursor.event_batches);
        for batch in kept.take_while(|batch| batch.number < pass.event_batches) {
            if self.wants(&batch.node) {
                if !draft.room.take(bytes_in_list(&batch.message)) {
                    return false;
                }
                draft.body.add_events(&batch.message);
            }
            draft.header.missed_event_batches += batch.number - self.cursor.event_batches;
            self.cursor.event_batches = batch.number + 1;
        }
        draft.header.missed_event_batches += pass.event_batches - self.cursor.event_batches;
        self.cursor.event_batches = pass.event_batches;
        true
    }
}
