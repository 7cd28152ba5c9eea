//! Child processes that end with the test.

use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::waiting::eventually;

/// A file that Cargo has built, by its path below the profile's directory.
pub fn binary(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join(name)
}

/// The same command, run with a hard limit on how many files it may have open.
pub fn with_descriptor_limit(command: &Command, limit: usize) -> Command {
    let mut limited = Command::new("sh");
    limited
        .args(["-c", &format!(r#"ulimit -n {limit}; exec "$0" "$@""#)])
        .arg(command.get_program())
        .args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => limited.env(name, value),
            None => limited.env_remove(name),
        };
    }
    limited
}

/// It is killed when it is dropped.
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
        let report = self.json();
        let findings = report["findings"].as_array().unwrap();
        findings.iter().map(finding_in_brief).collect()
    }
}

fn finding_in_brief(finding: &Value) -> String {
    let fields = ["node", "severity", "code", "gpus"].map(|key| finding[key].to_string());
    fields.join(" ").replace('"', "")
}

pub fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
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
