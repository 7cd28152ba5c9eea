//! The floor of the stack: bare tonic, with nothing of ours but the messages. Each runs as a
//! process of its own.

use futures_util::{StreamExt, stream};
use gputopo_proto::v1::{GetTopologyRequest, gpu_topology_client::GpuTopologyClient};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server};

pub async fn serve_empty_replies(address: &str) {
    Server::builder()
        .serve(
            address.parse().unwrap(),
            tonic_health::server::health_reporter().1,
        )
        .await
        .unwrap();
}

/// Connects to each node, asks for it, and keeps the reply, with 512 in flight.
pub async fn connect_and_call(nodes_file: &str, certificates: Option<&str>) {
    let tls = certificates.map(|directory| {
        let read = |name| std::fs::read(format!("{directory}/{name}")).unwrap();
        let identity = Identity::from_pem(read("client.crt"), read("client.key"));
        ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(read("ca.crt")))
            .identity(identity)
            .domain_name("gputopo")
    });
    let fetch = async |line: &str| {
        let mut endpoint = Endpoint::from_shared(format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            line.split_once('=').unwrap().1
        ))
        .unwrap();
        if let Some(tls) = &tls {
            endpoint = endpoint.tls_config(tls.clone()).unwrap();
        }
        GpuTopologyClient::new(endpoint.connect().await.unwrap())
            .get_topology(GetTopologyRequest {})
            .await
            .unwrap()
            .into_inner()
    };
    let lines = std::fs::read_to_string(nodes_file).unwrap();
    std::hint::black_box(
        stream::iter(lines.lines())
            .map(fetch)
            .buffer_unordered(512)
            .collect::<Vec<_>>()
            .await,
    );
}
