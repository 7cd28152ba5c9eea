//! A cluster as a file: the canonical JSON of `gputopo.v1.Snapshot`, with one node on each line.
//!
//! [`import::read`](crate::import::read) opens one, also in every later release.

mod reader;
mod version;

use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use gputopo_shared::runtime::atomic_file;
pub(super) use reader::{parse, recognises};
pub use version::FORMAT_VERSION;

use crate::view::cluster::Cluster;

/// Writes a snapshot of the cluster, stamped with the present time.
///
/// Every entry is in it, and one that has failed keeps the text of its cause. It is written in
/// many small pieces, so give it a buffered writer.
///
/// ```
/// use gputopo_client::{Cluster, import, snapshot};
///
/// let matrix = "
///           GPU0  GPU1
///     GPU0   X    NV4
///     GPU1  NV4    X";
/// let cluster = Cluster::new(import::parse("pair", matrix)?);
///
/// let mut saved = Vec::new();
/// snapshot::write(&cluster, &mut saved)?;
///
/// let reopened = import::parse("", str::from_utf8(&saved)?)?;
/// assert_eq!(reopened[0].name(), "pair");
/// assert_eq!(reopened[0].node(), cluster.entries()[0].node());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// It fails if `out` does, and may then have written a part.
pub fn write(cluster: &Cluster, out: &mut impl Write) -> io::Result<()> {
    let time_unix_ms = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis();
    // The outer object is written here, because a `Snapshot` would hold every node decoded at once.
    write!(
        out,
        r#"{{"formatVersion":{FORMAT_VERSION},"timeUnixMs":"{time_unix_ms}","nodes":["#
    )?;
    let mut separator = "\n";
    for entry in cluster.entries() {
        out.write_all(separator.as_bytes())?;
        serde_json::to_writer(&mut *out, &entry.to_message())?;
        separator = ",\n";
    }
    out.write_all(b"\n]}\n")
}

/// Writes a snapshot to a file. The file is replaced in one step, so a crash leaves the old one.
///
/// # Errors
///
/// It fails if the file cannot be written or replaced.
pub fn save(cluster: &Cluster, path: &Path) -> io::Result<()> {
    atomic_file::write(path, |file| write(cluster, file))
}
