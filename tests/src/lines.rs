//! The JSON Lines of a `topoctl` that goes on running.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Instant;

use serde_json::Value;

use crate::process::{Process, topoctl_command};
use crate::waiting::PATIENCE;

pub struct Lines {
    pub process: Process,
    lines: mpsc::Receiver<String>,
    /// All that have been read.
    pub seen: Vec<Value>,
}

impl Lines {
    /// Starts `topoctl` with JSON output. `arguments` are split at spaces.
    pub fn of(arguments: &str) -> Self {
        let mut command = topoctl_command(arguments);
        command.args(["-o", "json"]).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command);
        let stdout = process.0.stdout.take().unwrap();
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            process,
            lines,
            seen: Vec::new(),
        }
    }

    /// Reads on to the first line that `matches`.
    #[track_caller]
    pub fn until(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let Ok(line) = self.lines.recv_timeout(time_left) else {
                panic!("no matching line; the last: {:?}", self.seen.last());
            };
            let value: Value = serde_json::from_str(&line).unwrap();
            self.seen.push(value.clone());
            if matches(&value) {
                return value;
            }
        }
    }

    /// Reads this many more lines, whatever they say.
    #[track_caller]
    pub fn read(&mut self, count: usize) {
        for _ in 0..count {
            self.until(|_| true);
        }
    }
}
