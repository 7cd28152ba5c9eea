//! The latest view of the live cluster, and whether it may be served.
//!
//! Views are made on another thread while calls use the one before, so that a cluster that changes
//! all the time does not make calls slow.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gputopo_proto::v1::EventBatch;
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::event_log::EventLog;
use super::view::View;
use crate::discovery::groups::Groups;
use crate::view::live::{LONGEST_PAUSE, LiveCluster};

/// A silent agent holds the view up for seven seconds, and the listener ends a call after ten.
const PATIENCE: Duration = Duration::from_secs(8);

/// A view, and the events up to it.
#[derive(Clone)]
pub(super) struct Moment {
    pub view: View,
    /// `EventLog::count` when the view was taken.
    pub event_batches: u64,
}

struct Latest {
    moment: Moment,
    /// When the view was taken from the live cluster. `None` for the empty one that we start with.
    taken_at: Option<Instant>,
    /// Since when its successor is being made.
    outdated_at: Option<Instant>,
}

/// What calls read. It is cheap to clone.
#[derive(Clone)]
pub(super) struct Views {
    live: LiveCluster,
    latest: watch::Receiver<Latest>,
    events: Arc<Mutex<EventLog>>,
}

impl Views {
    /// The view for a call. While there is none that is current, this waits a little, or refuses.
    pub async fn current(&self) -> Result<View, Status> {
        if let Ok(view) = timeout(PATIENCE, self.unless_alone()).await {
            return view;
        }
        Err(Status::unavailable(
            "not ready: some members have neither answered nor failed yet",
        ))
    }

    async fn unless_alone(&self) -> Result<View, Status> {
        let mut live = self.live.clone();
        tokio::select! {
            biased;
            view = self.ready() => Ok(view),
            true = async { live.settled().await.entries().is_empty() } => {
                Err(Status::unavailable("not ready: no members are known"))
            }
        }
    }

    /// Waits for as long as it takes until the view is current.
    pub async fn ready(&self) -> View {
        self.clone().moment().await.view
    }

    /// Waits until the view is not current.
    pub async fn unready(&self) {
        let mut views = self.clone();
        while views.take_if_current().is_some() {
            views.changed().await;
        }
    }

    /// Like [`Self::ready`], and this handle remembers which moment it has given.
    pub async fn moment(&mut self) -> Moment {
        loop {
            match self.take_if_current() {
                Some(moment) => return moment,
                None => self.changed().await,
            }
        }
    }

    /// Waits for a moment that this handle has not given, which comes at least every five seconds.
    pub async fn changed(&mut self) {
        if self.latest.changed().await.is_err() {
            std::future::pending().await
        }
    }

    fn take_if_current(&mut self) -> Option<Moment> {
        let latest = self.latest.borrow_and_update();
        let is_since_last_stall = self.live.published().current_since()? <= latest.taken_at?;
        let is_recent = latest
            .outdated_at
            .is_none_or(|at| at.elapsed() < LONGEST_PAUSE);
        (is_since_last_stall && is_recent).then(|| latest.moment.clone())
    }

    /// The latest view, current or not.
    pub fn latest(&self) -> View {
        self.latest.borrow().moment.view.clone()
    }

    pub fn events(&self) -> MutexGuard<'_, EventLog> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes a view of each state of the live cluster.
pub(super) struct Curator {
    views: Views,
    publisher: watch::Sender<Latest>,
    events: broadcast::Receiver<(String, EventBatch)>,
    groups: Arc<Groups>,
}

impl Curator {
    pub fn new(live: LiveCluster, groups: Groups) -> Self {
        let (publisher, latest) = watch::channel(Latest {
            moment: Moment {
                view: View::empty(),
                event_batches: 0,
            },
            taken_at: None,
            outdated_at: None,
        });
        Self {
            events: live.events(),
            views: Views {
                live,
                latest,
                events: Arc::default(),
            },
            publisher,
            groups: Arc::new(groups),
        }
    }

    pub fn views(&self) -> Views {
        self.views.clone()
    }

    /// Never ends.
    pub async fn run(mut self) {
        loop {
            self.views.live.changed().await;
            let event_batches = self.log_events();
            if self.views.live.is_current() {
                self.make_view(event_batches).await;
            } else {
                // Whoever reports our readiness must look again.
                self.publisher.send_modify(|_| {});
            }
        }
    }

    /// Gives the number of batches so far.
    fn log_events(&mut self) -> u64 {
        let mut log = self.views.events();
        loop {
            match self.events.try_recv() {
                Ok((node, batch)) => log.push(node, batch),
                Err(TryRecvError::Lagged(batches)) => log.skip(batches),
                Err(TryRecvError::Empty | TryRecvError::Closed) => return log.count(),
            }
        }
    }

    async fn make_view(&self, event_batches: u64) {
        let taken_at = Instant::now();
        let cluster = self.views.live.view();
        self.publisher.send_if_modified(|latest| {
            latest.outdated_at = Some(taken_at);
            false
        });
        let earlier = self.views.latest();
        let groups = self.groups.clone();
        let view = off_thread(move || earlier.next(cluster, &groups)).await;
        let replaced = self.publisher.send_replace(Latest {
            moment: Moment {
                view,
                event_batches,
            },
            taken_at: Some(taken_at),
            outdated_at: None,
        });
        // Freeing a large view takes milliseconds too.
        off_thread(|| drop(replaced)).await;
    }
}

/// Does work that would hold up other calls for too long.
pub(super) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops this task too.
        Err(_) => std::future::pending().await,
    }
}
