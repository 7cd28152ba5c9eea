//! The kernel's log, where some errors alone appear.
//!
//! It is read from its start, because an error from before the agent is a fault too. The agent drops
//! the lines that it has had before.

mod device;
mod record;
mod system_call;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gputopo_shared::health::kernel_log::Logged;

use crate::sources::opened::Roots;
use crate::sources::outbox::Outbox;
use crate::sources::protocol::{LogLine, LogReport, Update};
use crate::sources::sysfs;
use device::Device;
use record::Log;
use system_call::SystemCall;

/// Small messages keep the agent's queue small in a storm.
const LINES_PER_REPORT: usize = 32;
/// The first verdict should know what the log holds, but a log that never ends must not hold it up.
const BACKLOG_WAIT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(2);

/// Follows the log on a thread of its own. It returns once the lines from the past have been sent.
pub fn follow(roots: &Roots, outbox: Outbox) {
    let (caught_up, backlog) = mpsc::channel::<()>();
    let mut follower = Follower {
        uptime_file: roots.proc_root.join("uptime"),
        outbox,
        lines: Vec::new(),
        caught_up: Some(caught_up),
    };
    let device = roots.dev_root.join("kmsg");
    thread::spawn(move || follower.run(&device));
    // The wait ends when the thread drops its end of the channel.
    let _ = backlog.recv_timeout(BACKLOG_WAIT);
}

/// A container is denied the device unless it is privileged. The system call takes only CAP_SYSLOG.
fn open(device: &Path) -> io::Result<Box<dyn Log>> {
    match Device::open(device) {
        Ok(log) => Ok(Box::new(log)),
        Err(error) if device != Path::new("/dev/kmsg") => Err(error),
        Err(_) => Ok(Box::new(SystemCall::open()?)),
    }
}

struct Follower {
    uptime_file: PathBuf,
    outbox: Outbox,
    lines: Vec<LogLine>,
    caught_up: Option<mpsc::Sender<()>>,
}

impl Follower {
    fn run(&mut self, device: &Path) {
        loop {
            let Err(error) = open(device).and_then(|mut log| self.relay(log.as_mut()));
            let problem = match error.kind() {
                io::ErrorKind::PermissionDenied => "reading it takes CAP_SYSLOG".into(),
                _ => format!("{}: {error}", device.display()),
            };
            self.send(problem);
            self.caught_up = None;
            thread::sleep(RETRY);
        }
    }

    fn relay(&mut self, log: &mut dyn Log) -> io::Result<std::convert::Infallible> {
        // The log's clock drifts from the others, so it dates only the lines that are already there.
        let uptime_us = self.read_uptime_us();
        self.drain(log, uptime_us)?;
        self.send(String::new());
        self.caught_up = None;
        loop {
            log.wait()?;
            self.drain(log, None)?;
            if !self.lines.is_empty() {
                self.send(String::new());
            }
        }
    }

    fn drain(&mut self, log: &mut dyn Log, uptime_us: Option<u64>) -> io::Result<()> {
        while let Some(record) = log.next_record()? {
            if !record.is_the_kernels || Logged::parse(&record.message).is_none() {
                continue;
            }
            let age_us = uptime_us
                .unwrap_or(0)
                .saturating_sub(record.position.time_us);
            let age = Duration::from_micros(age_us);
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            self.lines.push(LogLine {
                position: Some(record.position),
                age_ms: age.as_millis() as u64,
                logged_unix_ms: now.saturating_sub(age).as_millis() as u64,
                message: record.message,
            });
            if self.lines.len() == LINES_PER_REPORT {
                self.send(String::new());
            }
        }
        Ok(())
    }

    fn read_uptime_us(&self) -> Option<u64> {
        let text = sysfs::read_text(&self.uptime_file).ok()?;
        record::parse_seconds_as_us(text.split(' ').next()?)
    }

    fn send(&mut self, problem: String) {
        let lines = std::mem::take(&mut self.lines);
        self.outbox.send(Update::Log(LogReport { lines, problem }));
    }
}
