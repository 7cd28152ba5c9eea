//! A scheduler's loop in a few lines: keep a live view, and place two jobs on it.
//!
//! `cargo run --example place -- @nodes.txt`

use gputopo_client::place::{PlaceError, Placer};
use gputopo_client::proto::{NodeGpus, PlaceRequest, PlacedNode};
use gputopo_client::{Client, Groups, LiveCluster};

const GPUS_OF_EACH_JOB: [u32; 2] = [4, 2];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let members = std::env::args().nth(1).ok_or("give a host list or @FILE")?;
    let mut live = LiveCluster::start(&Client::default(), members.parse()?)?;
    let placer = Placer::new(live.settled().await, Groups::default());

    // The placer remembers nothing, so the scheduler keeps the allocations.
    let mut busy = Vec::new();
    for gpus in GPUS_OF_EACH_JOB {
        let request = PlaceRequest {
            gpus,
            busy: busy.clone(),
            ..PlaceRequest::default()
        };
        match placer.place(&request) {
            Ok(placement) => {
                for allocation in placement.nodes.into_iter().map(allocation_on) {
                    println!("{gpus} GPUs: {} {:?}", allocation.node, allocation.indexes);
                    busy.push(allocation);
                }
            }
            Err(PlaceError::Refused(refusal)) => println!("{gpus} GPUs: {}", refusal.message),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn allocation_on(node: PlacedNode) -> NodeGpus {
    NodeGpus {
        node: node.name,
        indexes: node.gpus.iter().map(|gpu| gpu.index).collect(),
        names: Vec::new(),
    }
}
