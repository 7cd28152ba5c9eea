//! Waiting for something to happen, with a deadline.

use std::time::{Duration, Instant};

/// It is generous, because it only bounds how long a failing test takes.
pub const PATIENCE: Duration = Duration::from_secs(40);

const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// Blocks until `holds` says so. `what` completes the words "waiting until".
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < PATIENCE,
            "timed out waiting until {what}"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Like [`eventually`], but the test's other tasks go on running.
pub async fn eventually_async(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

/// Awaits `future`, and fails the test if that takes too long.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}
