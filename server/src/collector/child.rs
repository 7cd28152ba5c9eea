//! The collector's side: one thread for each unit, so that a stuck GPU holds up only itself.

use std::io::{self, Read};
use std::os::{fd::AsFd, unix::net::UnixStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{thread, time::Duration};

use anyhow::{Context, Result};
use prost::Message;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::sources::SourceKind;
use crate::sources::opened::{Reader, Roots};
use crate::sources::outbox::{Outbox, vanish};
use crate::sources::protocol::{OpenedReport, Poll, Start, Update};

fn receive<M: Message + Default>(agent: &mut UnixStream) -> Result<M> {
    let mut length = [0; 4];
    agent.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    agent.read_exact(&mut body)?;
    Ok(M::decode(&body[..])?)
}

/// Standard input is a socket to the agent. Standard output is no use: libraries print to it.
pub fn run(kind: SourceKind, roots: &Roots) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // A thread that panics must not look like a GPU that hangs.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        vanish()
    }));
    let mut agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let outbox = Outbox::new(agent.try_clone()?);
    let start: Start = receive(&mut agent).context("only the agent starts collectors")?;

    let source = (kind.spec().open)(roots, start.gpus, &outbox).unwrap_or_else(|problem| {
        outbox.send(Update::Unavailable(problem));
        vanish()
    });
    outbox.send(Update::Opened(OpenedReport {
        units: source.readers.len() as u32,
        detail: source.detail,
        withheld_addresses: source.withheld_addresses,
    }));
    let inboxes: Vec<Arc<Inbox>> = source
        .readers
        .into_iter()
        .zip(0..)
        .map(|(reader, unit)| spawn_unit(reader, unit, outbox.clone()))
        .collect();
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_secs(1));
            if (source.is_outdated)() {
                outbox.send(Update::Outdated(()));
            }
        }
    });
    while let Ok(poll) = receive::<Poll>(&mut agent) {
        inboxes.iter().for_each(|inbox| inbox.post(poll));
    }
    vanish()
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

    fn take(&self) -> Option<Poll> {
        let waiting = self.waiting.lock().ok()?;
        self.posted
            .wait_while(waiting, |waiting| waiting.is_none())
            .ok()?
            .take()
    }
}

fn spawn_unit(mut reader: Reader, unit: u32, outbox: Outbox) -> Arc<Inbox> {
    let inbox = Arc::new(Inbox::default());
    let polls = inbox.clone();
    thread::spawn(move || {
        let (mut last_device, mut last_host) = (None, None);
        while let Some(poll) = polls.take() {
            let mut report = reader(&poll);
            keep_if_changed(&mut report.device, &mut last_device);
            keep_if_changed(&mut report.host, &mut last_host);
            (report.unit, report.poll_at_ms) = (unit, poll.at_ms);
            outbox.send(Update::Report(report.into()));
        }
    });
    inbox
}

fn keep_if_changed<T: Clone + PartialEq>(new: &mut Option<T>, last: &mut Option<T>) {
    if new == last {
        *new = None;
    } else if new.is_some() {
        last.clone_from(new);
    }
}
