//! Child processes that end with the test.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// Generous, because it only bounds how long a failing test takes.
const PATIENCE: Duration = Duration::from_secs(40);

/// A file that Cargo has built, by its path below the profile's directory.
pub fn binary(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join(name)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < PATIENCE,
            "timed out waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(40));
    }
}

pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn children(&self) -> Vec<u32> {
        let list =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.0.id())).unwrap();
        list.split_whitespace()
            .map(|id| id.parse().unwrap())
            .collect()
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.0.id()))
            .unwrap()
            .count()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts the exit status, and that either stream holds some text.
    #[track_caller]
    pub fn expect(self, code: i32, text: &str) -> Self {
        assert!(
            self.code == code && (self.stdout.contains(text) || self.stderr.contains(text)),
            "expected {code} and {text:?}: {self:#?}"
        );
        self
    }

    /// The output of `check -o json`, as `node severity code gpus`.
    pub fn findings(&self) -> Vec<String> {
        let line = |finding: &Value| {
            format!(
                "{} {} {} {}",
                finding["node"], finding["severity"], finding["code"], finding["gpus"]
            )
            .replace('"', "")
        };
        self.json()["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect()
    }
}

pub fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// `arguments` are split at spaces.
pub fn topoctl_command(arguments: &str) -> Command {
    let mut command = Command::new(binary("topoctl-under-test"));
    command.args(arguments.split_whitespace());
    command
}

pub fn topoctl(arguments: &str) -> Output {
    run(&mut topoctl_command(arguments))
}

/// The JSON Lines of a `topoctl` that goes on running.
pub struct Lines {
    pub process: Process,
    lines: mpsc::Receiver<String>,
    /// All that have been read.
    pub seen: Vec<Value>,
}

impl Lines {
    pub fn of(arguments: &str) -> Self {
        let mut process = Process::spawn(
            topoctl_command(arguments)
                .args(["-o", "json"])
                .stdout(Stdio::piped()),
        );
        let (stdout, (sender, lines)) = (process.0.stdout.take().unwrap(), mpsc::channel());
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
            let line = self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let value: Value =
                serde_json::from_str(&line.unwrap_or_else(|_| {
                    panic!("no matching line; the last: {:?}", self.seen.last())
                }))
                .unwrap();
            self.seen.push(value.clone());
            if matches(&value) {
                return value;
            }
        }
    }
}
