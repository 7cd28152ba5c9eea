//! Connections to a running agent or `topoctl serve`.

use std::path::Path;

use gputopo_client::hosts::Address;
use gputopo_client::{Client, Connection, Options};
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;

use crate::process::{Output, Process, topoctl, topoctl_command};
use crate::waiting::{PATIENCE, eventually};

/// A client that does not take a busy machine for a silent node.
pub fn patient_client() -> Client {
    Client::new(Options {
        timeout: PATIENCE,
        ..Options::default()
    })
}

pub async fn connect(address: &Address) -> Connection {
    let client = patient_client();
    let connection = client.call(address, |connection| async { Ok(connection) });
    connection.await.unwrap()
}

/// A `topoctl serve` on a Unix socket.
pub struct Aggregator {
    pub process: Process,
    pub address: Address,
}

impl Aggregator {
    /// Starts it, and waits until it is ready. `arguments` name its members, and are split at spaces.
    pub fn start(socket: &Path, arguments: &str) -> Self {
        let aggregator = Self::spawn(socket, arguments);
        eventually("it serves", || aggregator.ctl("ping").code == 0);
        aggregator
    }

    /// Starts it, and does not wait.
    pub fn spawn(socket: &Path, arguments: &str) -> Self {
        let address = Address::Unix(socket.into());
        let arguments =
            format!("serve --log-level error --timeout 30s --listen {address} {arguments}");
        let process = Process::spawn(&mut topoctl_command(&arguments));
        Self { process, address }
    }

    pub fn flag(&self) -> String {
        format!("--cluster {}", self.address)
    }

    /// Runs `topoctl` through it.
    pub fn ctl(&self, arguments: &str) -> Output {
        topoctl(&format!("{arguments} {}", self.flag()))
    }

    pub async fn connect(&self) -> ClusterTopologyClient<Connection> {
        ClusterTopologyClient::new(connect(&self.address).await)
    }
}
