//! Keeps a Node Feature Discovery file current.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gputopo_shared::health::Fitness;
use gputopo_shared::health::labels::node_labels;
use gputopo_shared::runtime::atomic_file;
use gputopo_shared::topology::labels::Labels;

use crate::hub::Hub;

/// Labels lapse this long after the last write, so that they do not outlive the agent's knowledge.
const LIFETIME: Duration = Duration::from_secs(300);
const RENEWAL: Duration = Duration::from_secs(60);

/// Fails if the first write does.
pub fn keep_current(path: PathBuf, hub: Arc<Hub>) -> io::Result<()> {
    let labels = labels_of(&hub);
    write(&path, &labels)?;
    tokio::spawn(follow(path, hub, labels));
    Ok(())
}

fn labels_of(hub: &Hub) -> Labels {
    let node = hub.topology().node();
    let fitness = Fitness::new(&node.devices, &node.findings);
    node_labels(&hub.agent.hostname, &node, &fitness)
}

/// A stale node's labels say so at once. They are not renewed after that, and so lapse.
async fn follow(path: PathBuf, hub: Arc<Hub>, mut written: Labels) {
    let mut revisions = hub.topology.subscribe();
    let mut renewal = tokio::time::interval(RENEWAL);
    loop {
        let must_renew = tokio::select! {
            _ = renewal.tick() => !hub.topology().is_stale,
            _ = revisions.changed() => false,
        };
        let current = labels_of(&hub);
        if current == written && !must_renew {
            continue;
        }
        written = current.clone();
        let path = path.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || write(&path, &current)).await {
            tracing::warn!("{error}");
        }
    }
}

fn write(path: &Path, labels: &Labels) -> io::Result<()> {
    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + LIFETIME);
    atomic_file::write(path, |file| {
        writeln!(file, "# +expiry-time={expiry}")?;
        for (key, value) in labels {
            writeln!(file, "{key}={value}")?;
        }
        Ok(())
    })
}
