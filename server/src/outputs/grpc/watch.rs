//! One subscriber to `WatchTopology`. It holds no queue: one that falls behind gets the whole
//! node again.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use gputopo_proto::{Encoded, v1::*};
use tokio::sync::watch;

use crate::hub::{EventLog, EventReader, Hub, Topology};

struct Watcher {
    hub: Arc<Hub>,
    revisions: watch::Receiver<Arc<Topology>>,
    log: watch::Receiver<EventLog>,
    events: EventReader,
    heartbeat: Duration,
    sent_revision: Option<u64>,
}

pub fn subscribe(
    hub: Arc<Hub>,
    request: &WatchTopologyRequest,
) -> impl Stream<Item = Encoded<WatchTopologyResponse>> + use<> {
    let heartbeat_ms = if request.heartbeat_ms == 0 {
        5000
    } else {
        request.heartbeat_ms.clamp(100, 3_600_000)
    };
    let (revisions, log) = (hub.topology.subscribe(), hub.events.subscribe());
    let events = log.borrow().reader(request.resume);
    let watcher = Watcher {
        hub,
        revisions,
        log,
        events,
        heartbeat: Duration::from_millis(heartbeat_ms.into()),
        sent_revision: None,
    };
    stream::unfold(watcher, |mut watcher| async move {
        Some((watcher.next().await, watcher))
    })
}

impl Watcher {
    async fn next(&mut self) -> Encoded<WatchTopologyResponse> {
        if self.sent_revision.is_some() {
            tokio::select! {
                _ = self.revisions.changed() => {}
                _ = self.log.changed() => {}
                () = tokio::time::sleep(self.heartbeat) => {}
            }
        }
        let topology = self.revisions.borrow_and_update().clone();
        let behind_by = self
            .sent_revision
            .replace(topology.revision)
            .map(|sent| topology.revision - sent);
        let update = match (behind_by, &topology.change) {
            (Some(0), _) => Encoded::default(),
            (Some(1), Some(change)) => change.clone(),
            _ => Encoded::new(&WatchTopologyResponse {
                update: Some(watch_topology_response::Update::Node(topology.node())),
                ..Default::default()
            }),
        };
        let events = Some(self.events.read(&self.log.borrow_and_update(), |_| true));
        update.with(&WatchTopologyResponse {
            freshness: self.hub.freshness(),
            revision: topology.revision,
            events,
            update: None,
        })
    }
}
