//! The process's limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// This many stay free for files, child processes and name look-ups, whatever the connections need.
const RESERVED: usize = 64;

/// Raises the soft limit to the hard one. Many shells start at 1,024.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit {
        current: maximum,
        maximum,
    };
    // On failure the old limit holds, and `available_for_connections` says so.
    let _ = setrlimit(Resource::Nofile, raised);
}

/// How many descriptors connections may take. Under a very low limit, that is half of them.
pub fn available_for_connections() -> usize {
    let limit = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize);
    limit.saturating_sub(RESERVED).max(limit / 2)
}
