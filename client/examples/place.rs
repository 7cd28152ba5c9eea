//! A scheduler's loop in a few lines: keep a live view, and place two jobs on it.
//!
//! `cargo run --example place -- @nodes.txt`

use gputopo_client::place::{PlaceError, Placer};
use gputopo_client::proto::{NodeGpus, PlaceRequest};
use gputopo_client::{Client, Groups, LiveCluster};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let members = std::env::args()
        .nth(1)
        .ok_or("give a host list or @FILE")?
        .parse()?;
    let mut live = LiveCluster::start(&Client::default(), members)?;
    let placer = Placer::new(live.settled().await, Groups::default());

    // The scheduler owns the allocations.
    let mut busy = Vec::new();
    for gpus in [4, 2] {
        match placer.place(&PlaceRequest {
            gpus,
            busy: busy.clone(),
            ..Default::default()
        }) {
            Ok(placement) => {
                for node in placement.nodes {
                    let indexes: Vec<u32> = node.gpus.iter().map(|gpu| gpu.index).collect();
                    println!("{gpus} GPUs: {} {indexes:?}", node.name);
                    busy.push(NodeGpus {
                        node: node.name,
                        indexes,
                        names: Vec::new(),
                    });
                }
            }
            Err(PlaceError::Refused(refusal)) => println!("{gpus} GPUs: {}", refusal.message),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
