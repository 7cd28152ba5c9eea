//! Connections to a running agent or `topoctl serve`.

use gputopo_client::hosts::Address;
use gputopo_client::{Client, Connection, Options};
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;

use crate::process::{Process, topoctl, topoctl_command};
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

/// Starts `topoctl serve` on `address`, and connects to it.
pub(crate) async fn serve(
    address: &Address,
    nodes_flag: &str,
) -> (Process, ClusterTopologyClient<Connection>) {
    let arguments =
        format!("serve --log-level error --timeout 30s --listen {address} {nodes_flag}");
    let server = Process::spawn(&mut topoctl_command(&arguments));
    eventually("it serves", || {
        topoctl(&format!("ping --nodes {address}")).code == 0
    });
    (server, ClusterTopologyClient::new(connect(address).await))
}
