//! A real agent on a made-up machine.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use gputopo_client::Connection;
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use gputopo_proto::v1::{Node, Snapshot};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lines::Lines;
use crate::process::{Output, Process, binary, topoctl};
use crate::service::Aggregator;
use crate::waiting::eventually;

/// What a snapshot holds while a source has yet to report on the node, or on one of its GPUs.
const SIGNS_OF_STARTING: [&str; 3] = ["STARTING", ": no answer", "not answered yet"];

/// A scenario of healthy H100s on a baseboard.
pub fn h100s(count: usize) -> Value {
    json!({ "gpus": vec![json!({}); count] })
}

/// A scenario of four H100s, each linked directly to the other three.
pub fn mesh_of_four() -> Value {
    let mut gpus = Vec::new();
    for slot in 0..4 {
        let peers: Vec<u32> = (0..4).filter(|peer| *peer != slot).collect();
        gpus.push(json!({ "peers": peers }));
    }
    json!({ "gpus": gpus })
}

/// A directory that holds `sys`, `dev`, `lib`, and the stand-ins' scenario.
pub struct Machine(TempDir);

impl Default for Machine {
    fn default() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for name in ["sys", "dev", "lib"] {
            fs::create_dir(machine.path(name)).unwrap();
        }
        machine.set(&json!({}));
        machine.write("dev/kmsg", "");
        machine
    }
}

impl Machine {
    pub fn nvidia(scenario: &Value) -> Self {
        let machine = Self::default();
        machine.set(scenario);
        machine.install("libnvidia-ml.so.1");
        machine.install("libcuda.so.1");
        machine.write("dev/nvidiactl", "");
        for minor in 0..8 {
            machine.write(&format!("dev/nvidia{minor}"), "");
        }
        machine
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Replaces a file in one step, making its directories.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path("new"), contents).unwrap();
        fs::rename(self.path("new"), self.path(relative)).unwrap();
    }

    /// Removes a file or a whole directory, in one step.
    pub fn remove(&self, relative: &str) {
        let bin = tempfile::tempdir_in(self.0.path()).unwrap();
        fs::rename(self.path(relative), bin.path().join("removed")).unwrap();
    }

    /// Even root cannot read a directory as a file.
    pub fn make_unreadable(&self, relative: &str) {
        symlink(self.0.path(), self.path("new")).unwrap();
        fs::rename(self.path("new"), self.path(relative)).unwrap();
    }

    pub fn link(&self, relative: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        symlink(self.0.path().join(target), self.path(relative)).unwrap();
    }

    pub fn install(&self, library: &str) {
        self.link(
            &format!("lib/{library}"),
            binary("deps/libgputopo_standins.so"),
        );
    }

    pub fn set(&self, scenario: &Value) {
        self.write("scenario.json", scenario.to_string());
    }

    /// How many NVML calls on GPUs have been made so far.
    pub fn driver_calls(&self) -> u64 {
        fs::metadata(self.path("scenario.calls")).map_or(0, |file| file.len())
    }

    pub fn topod(&self) -> Command {
        let mut command = Command::new(binary("topod-under-test"));
        command
            .env("TOPOD_LOG_LEVEL", "error")
            .args(["--node-name", "n", "--listen"])
            .arg(format!("unix:{}", self.path("socket").display()));
        command
            .arg("--sysfs-root")
            .arg(self.path("sys"))
            .arg("--dev-root")
            .arg(self.path("dev"))
            .arg("--proc-root")
            .arg(self.path("dev"))
            .arg("--state-dir")
            .arg(self.path("state"));
        command
            .env("LD_LIBRARY_PATH", self.path("lib"))
            .env("LD_PRELOAD", binary("deps/libgputopo_standins.so"));
        command
            .env("GPUTOPO_STANDIN", self.path("scenario.json"))
            .env("CUDA_VISIBLE_DEVICES", "");
        command.env(
            "TOPOD_METRICS_LISTEN",
            format!("unix:{}", self.path("metrics").display()),
        );
        command
    }
}

/// Its node is named `n`.
pub struct Agent {
    pub process: Process,
    pub machine: Machine,
}

impl Agent {
    pub fn nvidia(scenario: &Value) -> Self {
        Self::start(Machine::nvidia(scenario), "")
    }

    /// Returns once every source has answered or failed. `arguments` are split at spaces.
    pub fn start(machine: Machine, arguments: &str) -> Self {
        let agent = Self {
            process: Process::spawn(machine.topod().args(arguments.split_whitespace())),
            machine,
        };
        agent.wait_until_read();
        agent
    }

    /// Kills it without warning, starts it again, and waits until it has read its node.
    pub fn restart(&mut self) {
        self.kill_and_start();
        self.wait_until_read();
    }

    pub fn kill_and_start(&mut self) {
        self.process.0.kill().unwrap();
        self.process.0.wait().unwrap();
        self.process = Process::spawn(&mut self.machine.topod());
    }

    pub fn wait_until_read(&self) {
        eventually("the agent has read its node", || {
            let snapshot = self.ctl("snapshot").stdout;
            snapshot.contains("\"agent\"")
                && !SIGNS_OF_STARTING.iter().any(|sign| snapshot.contains(sign))
        });
    }

    pub fn address(&self) -> String {
        format!("unix:{}", self.machine.path("socket").display())
    }

    pub fn ctl(&self, arguments: &str) -> Output {
        topoctl(&format!(
            "{arguments} --timeout 20s --nodes {}",
            self.address()
        ))
    }

    pub fn node(&self) -> Node {
        serde_json::from_str::<Snapshot>(&self.ctl("snapshot").stdout)
            .unwrap()
            .nodes
            .remove(0)
            .node
            .unwrap()
    }

    pub fn findings(&self) -> Vec<String> {
        self.ctl("check -o json").findings()
    }

    /// The text of `/metrics`.
    pub fn metrics(&self) -> String {
        let mut socket = UnixStream::connect(self.machine.path("metrics")).unwrap();
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        reply
    }

    /// How many gRPC streams it is serving.
    pub fn open_streams(&self) -> usize {
        let metrics = self.metrics();
        let mut lines = metrics.lines();
        let count = lines.find_map(|line| line.strip_prefix("gputopo_agent_streams "));
        count.unwrap().parse().unwrap()
    }

    /// Starts `topoctl serve` over this agent alone, and connects to it.
    pub fn aggregator(&self) -> Aggregator {
        let nodes_flag = format!("--nodes {}", self.address());
        Aggregator::start(&self.machine.path("serve.sock"), &nodes_flag)
    }

    /// Starts `topoctl serve` over this agent, and connects to it.
    pub async fn serve(&self) -> (Process, ClusterTopologyClient<Connection>) {
        let aggregator = self.aggregator();
        let client = aggregator.connect().await;
        (aggregator.process, client)
    }

    /// A `topoctl watch` that has connected, so that it misses no event from now on. Start it
    /// before any other stream, which would be taken for it.
    pub fn watch(&self) -> Lines {
        let watch = Lines::of(&format!("watch --timeout 20s --nodes {}", self.address()));
        eventually("it watches", || self.open_streams() > 0);
        watch
    }

    /// One sample of every GPU, as JSON.
    pub fn readings(&self) -> Value {
        self.ctl("telemetry --count 1 -o json").json()["devices"].take()
    }

    #[track_caller]
    pub fn wait_for_findings(&self, expected: &[&str]) {
        // The order of equally grave findings depends on which source was read first.
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        let mut last = None;
        eventually(&format!("the findings are {expected:?}"), || {
            let mut findings = self.findings();
            findings.sort_unstable();
            // A test's output is shown only if it fails.
            if last.as_ref() != Some(&findings) {
                println!("the findings are now {findings:?}");
            }
            *last.insert(findings) == expected
        });
    }
}
