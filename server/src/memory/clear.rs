//! How `topod clear` reaches the agent: as a file in the state directory. So clearing a fault takes
//! the right to write there, and the network API stays read-only.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gputopo_shared::runtime::atomic_file;

use super::clearance::Clearance;

const PREFIX: &str = "clear-";
const MAX_REQUEST_BYTES: u64 = 16 * 1024;
/// The agent runs as another user than the operator, and must be able to read the request.
const READABLE_BY_ALL: u32 = 0o644;

/// Leaves a request, and gives its path. The agent removes it once it has acted on it.
pub fn leave_request(directory: &Path, clearance: &Clearance) -> io::Result<PathBuf> {
    // Root writes it in a directory of another user, who must not be able to plant a link there first.
    let name = format!("{PREFIX}{:016x}.json", fastrand::u64(..));
    let path = directory.join(name);
    atomic_file::write(&path, |file| {
        file.get_ref()
            .set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
        Ok(serde_json::to_writer(file, clearance)?)
    })?;
    Ok(path)
}

pub struct Request {
    path: PathBuf,
    pub clearance: Clearance,
}

impl Request {
    /// Tells the operator that it is done.
    pub fn finish(self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// The requests that wait, oldest first. A file that is no request is left alone.
pub fn waiting_requests(directory: &Path) -> Vec<Request> {
    let mut requests = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let is_request = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_request && let Ok(clearance) = read_request(&entry.path()) {
            requests.push(Request {
                path: entry.path(),
                clearance,
            });
        }
    }
    requests.sort_by_key(|request| request.clearance.time_unix_ms);
    requests
}

fn read_request(path: &Path) -> io::Result<Clearance> {
    let file = io::BufReader::new(File::open(path)?.take(MAX_REQUEST_BYTES));
    Ok(serde_json::from_reader(file)?)
}
