//! The collector's side: one thread for each unit, so that a stuck GPU holds up only itself.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::sources::SourceKind;
use crate::sources::opened::{Reader, Roots};
use crate::sources::outbox::{Outbox, vanish};
use crate::sources::protocol::{OpenedReport, Poll, Start, Update};

const OUTDATED_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Opens the source, and answers polls until the agent hangs up.
///
/// Standard input is a socket to the agent, and carries both directions. Standard output would not
/// do, because vendor libraries print to it.
pub fn run(kind: SourceKind, roots: &Roots) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    vanish_on_panic();
    if kind != SourceKind::Host {
        give_up_kernel_log()?;
    }
    let mut agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let outbox = Outbox::new(agent.try_clone()?);
    let start: Start = receive(&mut agent).context("only the agent starts collectors")?;

    let source = match (kind.spec().open)(roots, start.gpus, &outbox) {
        Ok(source) => source,
        Err(problem) => {
            outbox.send(Update::Unavailable(problem));
            vanish()
        }
    };
    outbox.send(Update::Opened(OpenedReport {
        units: source.readers.len() as u32,
        detail: source.detail,
        withheld_addresses: source.withheld_addresses,
    }));
    let inboxes = spawn_units(source.readers, &outbox);
    thread::spawn(move || report_when_outdated(source.is_outdated, &outbox));

    while let Ok(poll) = receive::<Poll>(&mut agent) {
        for inbox in &inboxes {
            inbox.post(poll);
        }
    }
    vanish()
}

/// Vendor code has no need to read the kernel's log, or to clear it.
fn give_up_kernel_log() -> Result<()> {
    let mut sets = capabilities(None)?;
    if sets.permitted.contains(CapabilitySet::SYSLOG) {
        sets.effective.remove(CapabilitySet::SYSLOG);
        sets.permitted.remove(CapabilitySet::SYSLOG);
        set_capabilities(None, sets)?;
    }
    Ok(())
}

/// A thread that panics must not look like a GPU that hangs.
fn vanish_on_panic() {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        vanish()
    }));
}

fn receive<M: Message + Default>(agent: &mut UnixStream) -> Result<M> {
    let mut length = [0; size_of::<u32>()];
    agent.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    agent.read_exact(&mut body)?;
    Ok(M::decode(&body[..])?)
}

fn report_when_outdated(is_outdated: impl Fn() -> bool, outbox: &Outbox) {
    loop {
        thread::sleep(OUTDATED_CHECK_INTERVAL);
        if is_outdated() {
            outbox.send(Update::Outdated(()));
        }
    }
}

/// Gives each reader a thread, and returns their inboxes.
fn spawn_units(readers: Vec<Reader>, outbox: &Outbox) -> Vec<Arc<Inbox>> {
    let mut inboxes = Vec::new();
    for (unit, reader) in (0..).zip(readers) {
        let inbox = Arc::new(Inbox::default());
        inboxes.push(inbox.clone());
        let outbox = outbox.clone();
        thread::spawn(move || answer_polls(unit, reader, &inbox, &outbox));
    }
    inboxes
}

fn answer_polls(unit: u32, mut reader: Reader, inbox: &Inbox, outbox: &Outbox) {
    let mut last_device = None;
    let mut last_host = None;
    while let Some(poll) = inbox.take() {
        let mut report = reader(&poll);
        report.unit = unit;
        report.poll_at_ms = poll.at_ms;
        omit_if_unchanged(&mut report.device, &mut last_device);
        omit_if_unchanged(&mut report.host, &mut last_host);
        outbox.send(Update::Report(report.into()));
    }
}

/// Clears a field that says what the agent was last sent, and otherwise remembers what it says.
fn omit_if_unchanged<T: Clone + PartialEq>(field: &mut Option<T>, last_sent: &mut Option<T>) {
    if field == last_sent {
        *field = None;
    } else if field.is_some() {
        last_sent.clone_from(field);
    }
}

/// Holds at most one poll. Those that come while a unit is busy merge, and never queue up.
#[derive(Default)]
struct Inbox {
    waiting: Mutex<Option<Poll>>,
    posted: Condvar,
}

impl Inbox {
    fn post(&self, mut poll: Poll) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(earlier) = *waiting {
            poll.telemetry |= earlier.telemetry;
            poll.topology |= earlier.topology;
        }
        *waiting = Some(poll);
        self.posted.notify_one();
    }

    /// Waits for a poll. `None` means that another thread has panicked.
    fn take(&self) -> Option<Poll> {
        let waiting = self.waiting.lock().ok()?;
        let mut waiting = self
            .posted
            .wait_while(waiting, |poll| poll.is_none())
            .ok()?;
        waiting.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_that_wait_merge_into_the_latest() {
        let inbox = Inbox::default();
        inbox.post(Poll {
            at_ms: 1,
            telemetry: true,
            topology: false,
        });
        inbox.post(Poll {
            at_ms: 2,
            telemetry: false,
            topology: true,
        });
        let merged = Poll {
            at_ms: 2,
            telemetry: true,
            topology: true,
        };
        assert_eq!(inbox.take(), Some(merged));
    }
}
