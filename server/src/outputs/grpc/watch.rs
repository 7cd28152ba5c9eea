//! One subscriber to `WatchTopology`. It holds no queue: one that falls behind gets the whole
//! node again.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use gputopo_proto::Encoded;
use gputopo_proto::v1::{WatchTopologyRequest, WatchTopologyResponse, watch_topology_response};
use gputopo_shared::ids::gpu_set::GpuSet;
use tokio::sync::watch;

use crate::hub::{EventLog, EventReader, Hub, Topology};

const DEFAULT_HEARTBEAT_MS: u32 = 5000;
const SHORTEST_HEARTBEAT_MS: u32 = 100;
const LONGEST_HEARTBEAT_MS: u32 = 3_600_000;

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
    let heartbeat_ms = match request.heartbeat_ms {
        0 => DEFAULT_HEARTBEAT_MS,
        asked_ms => asked_ms.clamp(SHORTEST_HEARTBEAT_MS, LONGEST_HEARTBEAT_MS),
    };
    let revisions = hub.topology.subscribe();
    let log = hub.events.subscribe();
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
        let is_behind = self.events.has_unread(&self.log.borrow());
        if self.sent_revision.is_some() && !is_behind {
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
        let events = Some(self.events.read(&self.log.borrow_and_update(), GpuSet::ALL));
        update.with(&WatchTopologyResponse {
            freshness: Some(self.hub.freshness()),
            revision: topology.revision,
            events,
            update: None,
        })
    }
}
