//! How a source sends its reports to the agent.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use prost::Message;
use rustix::process::{Signal, getpid, kill_process};

use super::protocol::{Envelope, Update};

/// The way to the agent.
#[derive(Clone)]
pub struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    pub fn new(agent: UnixStream) -> Self {
        Self(Arc::new(Mutex::new(agent)))
    }

    pub fn send(&self, update: Update) {
        let body = Envelope {
            update: Some(update),
        }
        .encode_to_vec();
        let frame = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
        if self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(&frame)
            .is_err()
        {
            vanish();
        }
    }
}

/// Exits without running the vendor library's exit handlers, which may hang.
pub fn vanish() -> ! {
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}
