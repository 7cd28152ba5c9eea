//! What a supervisor can do with a collector. The agent's collectors are processes, and those of
//! the tests follow a script.

use std::io;
use std::time::Duration;

use gputopo_proto::v1::{Aspect, Cause, Problem};

use crate::sources::notes::problem;
use crate::sources::protocol::{OpenedReport, Poll, Start, Update};

/// Without persistence mode, opening eight GPUs takes many seconds.
const OPEN_DEADLINE: Duration = Duration::from_secs(60);

/// Why a collector is of no more use.
pub enum Trouble {
    Failed(Problem),
    /// It has gone, or has broken the protocol.
    HungUp,
}

/// A problem with a source as a whole.
pub fn failure(cause: Cause, detail: impl Into<String>) -> Problem {
    problem(Aspect::Device, cause, detail)
}

/// Starts the collectors of one source.
pub trait Launcher: Clone + Send + Sync + 'static {
    type Collector: Collector;

    fn launch(&self) -> io::Result<Self::Collector>;
}

/// A running collector. Dropping it kills it.
pub trait Collector: Send + 'static {
    fn send_start(&mut self, start: &Start) -> impl Future<Output = Result<(), Trouble>> + Send;

    fn send_poll(&mut self, poll: Poll) -> impl Future<Output = Result<(), Trouble>> + Send;

    /// No update is lost when this is cancelled.
    fn receive(&mut self) -> impl Future<Output = Result<Update, Trouble>> + Send;

    /// Whether a thread is in uninterruptible sleep. Killing the collector then would end only its
    /// healthy threads.
    fn is_stuck_in_kernel(&self) -> bool;

    /// Kills it, and says how it ended, in words that can follow "its collector".
    ///
    /// A process stuck in the kernel outlives the signal. This waits for it, so that further
    /// collectors do not pile up behind it.
    fn end(self) -> impl Future<Output = String> + Send;
}

/// Tells a new collector what to read, and waits until it has opened its source.
pub async fn open(collector: &mut impl Collector, start: &Start) -> Result<OpenedReport, Trouble> {
    collector.send_start(start).await?;
    let Ok(update) = tokio::time::timeout(OPEN_DEADLINE, collector.receive()).await else {
        let detail = format!("it did not open in {OPEN_DEADLINE:?}");
        return Err(Trouble::Failed(failure(Cause::Timeout, detail)));
    };
    match update? {
        Update::Opened(opened) => Ok(opened),
        Update::Unavailable(problem) => Err(Trouble::Failed(problem)),
        _ => Err(Trouble::HungUp),
    }
}
