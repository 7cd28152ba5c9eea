//! The limit on connections.
//!
//! When it is reached, the oldest connection that has not made a call gives way, so that idle
//! sockets and half handshakes cannot lock real clients out. If all have, the newcomer is refused.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// From accepting a connection, through any TLS handshake, to its first call.
const FIRST_CALL_DEADLINE: Duration = Duration::from_secs(10);

pub(super) struct Admission {
    places: Arc<Semaphore>,
    next_number: AtomicU64,
    /// Connections that have made no call, oldest first.
    unproven: Mutex<BTreeMap<u64, CancellationToken>>,
}

impl Admission {
    pub(super) fn new(max_connections: usize) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self { places, next_number: AtomicU64::new(0), unproven: Mutex::default() })
    }

    fn unproven(&self) -> MutexGuard<'_, BTreeMap<u64, CancellationToken>> {
        self.unproven.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn admit(self: &Arc<Self>) -> Option<Arc<Ticket>> {
        if self.places.available_permits() == 0 {
            self.unproven().pop_first()?.1.cancel();
        }
        let _place = self.places.clone().acquire_owned().await.ok()?;
        let (number, eviction) = (self.next_number.fetch_add(1, Relaxed), CancellationToken::new());
        self.unproven().insert(number, eviction.clone());
        Some(Arc::new(Ticket {
            admission: self.clone(),
            number,
            eviction,
            proven: AtomicBool::new(false),
            _place,
        }))
    }
}

/// One connection's place.
pub(super) struct Ticket {
    admission: Arc<Admission>,
    number: u64,
    eviction: CancellationToken,
    proven: AtomicBool,
    _place: OwnedSemaphorePermit,
}

impl Ticket {
    pub(super) fn note_call(&self) {
        if !self.proven.swap(true, Relaxed) {
            self.admission.unproven().remove(&self.number);
        }
    }

    /// Completes when the connection must give its place up.
    pub(super) async fn revoked(&self) {
        let evicted = tokio::time::timeout(FIRST_CALL_DEADLINE, self.eviction.cancelled()).await;
        if evicted.is_err() && self.proven.load(Relaxed) {
            std::future::pending().await
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.admission.unproven().remove(&self.number);
    }
}
