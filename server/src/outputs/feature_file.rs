//! Keeps a Node Feature Discovery file current.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gputopo_shared::runtime::atomic_file;
use gputopo_shared::topology::labels::node_labels;

use crate::hub::Hub;

/// Labels lapse this long after the last write, so that they do not outlive the agent's knowledge.
const LIFETIME: Duration = Duration::from_secs(300);
const RENEWAL: Duration = Duration::from_secs(60);

type Labels = std::collections::BTreeMap<&'static str, String>;

/// Fails if the first write does.
pub fn keep_current(path: PathBuf, hub: Arc<Hub>) -> io::Result<()> {
    let mut revisions = hub.topology.subscribe();
    let labels = move || {
        Some(hub.topology())
            .filter(|topology| !topology.is_stale)
            .map(|topology| node_labels(&hub.agent.hostname, &topology.node()))
    };
    let mut written = labels().unwrap_or_default();
    write(&path, &written)?;
    tokio::spawn(async move {
        let mut renewal = tokio::time::interval(RENEWAL);
        loop {
            let is_renewal = tokio::select! {
                _ = renewal.tick() => true,
                _ = revisions.changed() => false,
            };
            let Some(current) = labels().filter(|current| is_renewal || *current != written) else {
                continue;
            };
            written = current.clone();
            let path = path.clone();
            if let Ok(Err(error)) =
                tokio::task::spawn_blocking(move || write(&path, &current)).await
            {
                tracing::warn!("{error}");
            }
        }
    });
    Ok(())
}

fn write(path: &Path, labels: &Labels) -> io::Result<()> {
    atomic_file::write(path, |file| {
        writeln!(
            file,
            "# +expiry-time={}",
            humantime::format_rfc3339_seconds(SystemTime::now() + LIFETIME)
        )?;
        labels
            .iter()
            .try_for_each(|(key, value)| writeln!(file, "{key}={value}"))
    })
}
