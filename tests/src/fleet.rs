//! A simulated fleet.

use std::path::{Path, PathBuf};
use std::process::Command;

use gputopo_client::Connection;
use gputopo_client::hosts::{self, Target};
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use tempfile::TempDir;

use crate::port::reserved_address;
use crate::process::{Output, Process, binary, topoctl};
use crate::service::Aggregator;
use crate::waiting::eventually;

/// The flags for one side of mutual TLS, from a directory that `topoctl certs` filled.
pub fn tls_flags(directory: &Path, name: &str) -> String {
    format!(
        "--tls-ca {0}/ca.crt --tls-cert {0}/{name}.crt --tls-key {0}/{name}.key",
        directory.display()
    )
}

pub struct Fleet {
    pub process: Process,
    directory: TempDir,
}

impl Fleet {
    /// `arguments` are the fleet and any further flags, split at spaces.
    pub fn start(arguments: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(binary("topod-under-test"));
        command
            .args(["simulate", "--log-level", "error", "--nodes-file"])
            .arg(directory.path().join("nodes.txt"));
        let fleet = Self {
            process: Process::spawn(command.arg("--fleet").args(arguments.split_whitespace())),
            directory,
        };
        eventually("the fleet listens", || fleet.path("nodes.txt").exists());
        fleet
    }

    /// A file in a directory of its own.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn nodes_flag(&self) -> String {
        format!("--nodes @{}", self.path("nodes.txt").display())
    }

    pub fn targets(&self) -> Vec<Target> {
        hosts::read_file(&self.path("nodes.txt")).unwrap()
    }

    /// Starts `topoctl serve` over this fleet.
    pub fn aggregator(&self) -> Aggregator {
        Aggregator::start(&self.path("serve.sock"), &self.nodes_flag())
    }

    /// Starts `topoctl serve` over this fleet, and connects to it.
    pub async fn serve(&self) -> (Process, ClusterTopologyClient<Connection>) {
        self.serve_with("").await
    }

    /// The same, with more arguments.
    pub async fn serve_with(
        &self,
        arguments: &str,
    ) -> (Process, ClusterTopologyClient<Connection>) {
        let arguments = format!("{} {arguments}", self.nodes_flag());
        let aggregator = Aggregator::start(&self.path("serve.sock"), &arguments);
        let client = aggregator.connect().await;
        (aggregator.process, client)
    }

    /// Like [`Self::ctl`], but one node refuses the connection. A node that is silent would need a
    /// short timeout, which a busy machine can miss for the others too.
    pub fn ctl_without(&self, absent: &str, arguments: &str) -> Output {
        let mut nodes = Vec::new();
        for target in self.targets() {
            let name = target.name.unwrap();
            if name == absent {
                nodes.push(format!("{absent}={}", reserved_address()));
            } else {
                nodes.push(format!("{name}={}", target.address));
            }
        }
        topoctl(&format!("{arguments} --nodes {}", nodes.join(",")))
    }

    pub fn ctl(&self, arguments: &str) -> Output {
        topoctl(&format!("{arguments} {}", self.nodes_flag()))
    }
}
