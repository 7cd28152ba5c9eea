//! A server that has no view to rely on says so.

use std::time::Duration;

use gputopo_client::Members;
use gputopo_client::hosts::Address;
use gputopo_client::service::{ListenAddress, Options, Server};
use gputopo_proto::v1::PlaceRequest;
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use gputopo_proto::v1::place_response::Outcome;
use gputopo_tests::{Agent, Fleet, connect, eventually, h100s, in_time, patient_client};
use rustix::process::Signal;
use serde_json::json;
use tonic::Code;

use super::{WATCH_STATES, is_serving, list_states};

fn job_of(gpus: u32) -> PlaceRequest {
    PlaceRequest {
        gpus,
        ..PlaceRequest::default()
    }
}

#[tokio::test]
async fn with_no_members_it_is_not_serving_and_refuses_calls() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    // A name with a NUL byte fails before any resolver is asked.
    let members = Members::Dns {
        name: "a\0b".into(),
        port: 1,
    };
    let options = Options::new(vec![ListenAddress::Unix(socket.clone())]);
    let server = Server::bind(patient_client(), members, options).unwrap();
    tokio::spawn(server.run_until(std::future::pending()));
    let connection = connect(&Address::Unix(socket)).await;
    let mut client = ClusterTopologyClient::new(connection.clone());

    for refusal in [
        client.place(job_of(1)).await.unwrap_err(),
        client.list_nodes(list_states()).await.unwrap_err(),
        client.watch_cluster(WATCH_STATES).await.unwrap_err(),
    ] {
        assert_eq!(refusal.code(), Code::Unavailable);
    }
    assert!(!is_serving(&connection).await);
}

#[test]
fn until_every_member_has_answered_it_is_alive_but_not_ready() {
    let fleet = Fleet::start("hgx-h100=1");
    fleet.process.signal(Signal::STOP);
    let arguments = fleet.nodes_flag();
    let aggregator = gputopo_tests::Aggregator::spawn(&fleet.path("socket"), &arguments);
    eventually("it is alive", || aggregator.ctl("ping --alive").code == 0);
    aggregator.ctl("ping").expect(3, "not serving");

    fleet.process.signal(Signal::CONT);
    eventually("it is ready", || aggregator.ctl("ping").code == 0);
}

#[tokio::test]
async fn a_gpu_that_was_lost_while_it_was_frozen_is_not_handed_out() {
    let agent = Agent::nvidia(&h100s(2));
    let (server, mut client) = agent.serve().await;
    let reply = client.place(job_of(2)).await.unwrap().into_inner();
    assert!(matches!(reply.outcome, Some(Outcome::Placement(_))));

    server.signal(Signal::STOP);
    let mut scenario = h100s(2);
    scenario["gpus"][1]["lost"] = json!(true);
    agent.machine.set(&scenario);
    eventually("the GPU is lost", || agent.ctl("check").code == 1);
    // The call waits in the socket, and so is the first thing that the server reads.
    let mut early_client = client.clone();
    let call = tokio::spawn(async move { early_client.place(job_of(2)).await });
    tokio::time::sleep(Duration::from_millis(2500)).await;
    server.signal(Signal::CONT);

    let mut outcome = in_time("the call ends", call).await.unwrap();
    // On a busy machine, the server may take longer to catch up than a call waits.
    while outcome.as_ref().err().map(|status| status.code()) == Some(Code::Unavailable) {
        outcome = in_time("the call ends", client.place(job_of(2))).await;
    }
    let reply = outcome.unwrap().into_inner();
    assert!(matches!(reply.outcome, Some(Outcome::Refusal(_))));
}
