//! The limit on connections.
//!
//! When it is reached, the caller who holds the most gives one up, so that nobody can lock another
//! out. A connection that has made no call goes first, then an idle one, and one with a stream
//! goes last.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::caller::Caller;
use super::warning::RareWarning;

/// The time allowed from accepting a connection, through any TLS handshake, to its first call.
const FIRST_CALL_DEADLINE: Duration = Duration::from_secs(10);

/// What closing a connection would cost its caller, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    NeverCalled,
    Idle,
    Streaming,
}

/// How a connection has been used.
#[derive(Default)]
struct Usage {
    has_called: AtomicBool,
    open_streams: AtomicUsize,
    eviction: CancellationToken,
}

impl Usage {
    fn worth(&self) -> Worth {
        if self.open_streams.load(Relaxed) > 0 {
            Worth::Streaming
        } else if self.has_called.load(Relaxed) {
            Worth::Idle
        } else {
            Worth::NeverCalled
        }
    }
}

#[derive(Default)]
struct Holders {
    /// Each caller's connections by their number, which puts the oldest first.
    connections: BTreeMap<Caller, BTreeMap<u64, Arc<Usage>>>,
    warning: RareWarning,
}

impl Holders {
    /// Ends a connection for the newcomer's sake, and says whether it did.
    fn make_room_for(&mut self, newcomer: Caller) -> bool {
        let held_by_newcomer = self.connections.get(&newcomer).map_or(0, BTreeMap::len);
        let Some((&greediest, held)) = self.connections.iter().max_by_key(|(_, held)| held.len())
        else {
            return false;
        };
        self.warning.log(format_args!(
            "the limit on connections is reached; {greediest} holds {}",
            held.len()
        ));
        let Some((&number, usage)) = held.iter().min_by_key(|(_, usage)| usage.worth()) else {
            return false;
        };
        // Between equals, trading one stream for another would only make both reconnect for ever.
        if usage.worth() == Worth::Streaming && held.len() <= held_by_newcomer + 1 {
            return false;
        }
        usage.eviction.cancel();
        self.remove(greediest, number);
        true
    }

    fn remove(&mut self, caller: Caller, number: u64) {
        let Some(held) = self.connections.get_mut(&caller) else {
            return;
        };
        held.remove(&number);
        if held.is_empty() {
            self.connections.remove(&caller);
        }
    }
}

pub(super) struct Admission {
    places: Arc<Semaphore>,
    next_number: AtomicU64,
    holders: Mutex<Holders>,
}

impl Admission {
    pub(super) fn new(max_connections: usize) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self {
            places,
            next_number: AtomicU64::new(0),
            holders: Mutex::default(),
        })
    }

    fn holders(&self) -> MutexGuard<'_, Holders> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a new connection a place, which may mean waiting for another to close. `None` means
    /// that it is refused.
    pub(super) async fn admit(self: &Arc<Self>, caller: Caller) -> Option<Arc<Ticket>> {
        let is_full = self.places.available_permits() == 0;
        if is_full && !self.holders().make_room_for(caller) {
            return None;
        }
        let _place = self.places.clone().acquire_owned().await.ok()?;
        let number = self.next_number.fetch_add(1, Relaxed);
        let usage = Arc::new(Usage::default());
        self.holders()
            .connections
            .entry(caller)
            .or_default()
            .insert(number, usage.clone());
        Some(Arc::new(Ticket {
            admission: self.clone(),
            caller,
            number,
            usage,
            _place,
        }))
    }
}

/// One connection's place.
pub(super) struct Ticket {
    admission: Arc<Admission>,
    caller: Caller,
    number: u64,
    usage: Arc<Usage>,
    _place: OwnedSemaphorePermit,
}

impl Ticket {
    /// Notes that a call has come, and gives what its request carries to the limits further in.
    pub(super) fn note_call(&self) -> CallSource {
        self.usage.has_called.store(true, Relaxed);
        CallSource {
            caller: self.caller,
            usage: self.usage.clone(),
        }
    }

    /// Completes when the connection must give its place up: it has been evicted, or has made no
    /// call in time.
    pub(super) async fn revoked(&self) {
        let eviction = &self.usage.eviction;
        let _ = tokio::time::timeout(FIRST_CALL_DEADLINE, eviction.cancelled()).await;
        if self.usage.has_called.load(Relaxed) {
            eviction.cancelled().await;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.admission.holders().remove(self.caller, self.number);
    }
}

/// The connection that a call came on.
#[derive(Clone)]
pub(super) struct CallSource {
    pub caller: Caller,
    usage: Arc<Usage>,
}

impl CallSource {
    pub(super) fn open_stream(&self) -> OpenStream {
        self.usage.open_streams.fetch_add(1, Relaxed);
        OpenStream(self.usage.clone())
    }
}

/// Marks its connection as streaming for as long as it lives.
pub(super) struct OpenStream(Arc<Usage>);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open_streams.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOG: Caller = Caller::User { id: 1000 };
    const ROOT: Caller = Caller::User { id: 0 };

    /// Connections of these kinds, oldest first. Gives the position of the one that is closed.
    fn closed_for(newcomer: Caller, open: &[(Caller, Worth)]) -> Option<usize> {
        let mut holders = Holders::default();
        let mut all = Vec::new();
        for (&(caller, worth), number) in open.iter().zip(0..) {
            let usage = Arc::new(Usage {
                has_called: (worth > Worth::NeverCalled).into(),
                open_streams: usize::from(worth == Worth::Streaming).into(),
                ..Usage::default()
            });
            holders
                .connections
                .entry(caller)
                .or_default()
                .insert(number, usage.clone());
            all.push(usage);
        }
        holders.make_room_for(newcomer);
        all.iter().position(|usage| usage.eviction.is_cancelled())
    }

    #[test]
    fn whoever_holds_the_most_gives_way_even_with_streams_open() {
        let mut open = vec![(ROOT, Worth::NeverCalled)];
        open.extend([(HOG, Worth::Streaming); 3]);
        assert_eq!(closed_for(ROOT, &open), Some(1));
        assert_eq!(closed_for(HOG, &open), None);
    }

    #[test]
    fn the_least_used_connection_goes_first() {
        let open = [
            Worth::Streaming,
            Worth::Idle,
            Worth::Idle,
            Worth::NeverCalled,
        ]
        .map(|worth| (HOG, worth));
        assert_eq!(closed_for(HOG, &open), Some(3));
        assert_eq!(closed_for(HOG, &open[..3]), Some(1));
    }
}
