//! How a source sends its reports to the agent.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use prost::Message;
use rustix::process::{Signal, getpid, kill_process};

use super::protocol::{Envelope, Update};

/// The socket to the agent, which all of a collector's threads share.
#[derive(Clone)]
pub struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    pub fn new(agent: UnixStream) -> Self {
        Self(Arc::new(Mutex::new(agent)))
    }

    /// Sends one message behind its length. If the agent has gone, this ends the collector.
    pub fn send(&self, update: Update) {
        let envelope = Envelope {
            update: Some(update),
        };
        let body = envelope.encode_to_vec();
        let length = (body.len() as u32).to_be_bytes();
        let frame = [length.as_slice(), &body].concat();

        let mut agent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if agent.write_all(&frame).is_err() {
            vanish();
        }
    }
}

/// Exits without running the vendor library's exit handlers, which may hang.
pub fn vanish() -> ! {
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}
