//! AMD's fabric counters. They are no part of the topology, so pod members are asked a second time.

use std::collections::HashMap;

use futures_util::StreamExt;
use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_proto::v1::{DeviceFabric, FabricCounter, FabricCounterSet, GetFabricRequest};
use gputopo_shared::text::word;

use crate::cli::context::Context;
use crate::cli::output::remark;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell, Table};
use crate::discovery::hosts::Address;
use crate::transport::client::Client;
use crate::transport::failure::Failure;
use crate::view::cluster::Cluster;

#[derive(Default)]
pub struct Counters {
    /// Each node's sets of counters, by GPU index.
    by_node: HashMap<String, Vec<Vec<FabricCounterSet>>>,
    pub lacks_an_answer: bool,
}

struct PodMember {
    name: String,
    address: Address,
}

struct Answer {
    name: String,
    gpus: Result<Vec<DeviceFabric>, Failure>,
}

impl Counters {
    /// Names each member that does not answer. With `--from`, nobody is asked.
    pub async fn fetch(context: &Context, cluster: &Cluster) -> Self {
        let mut counters = Self::default();
        if !context.common.from.is_empty() {
            return counters;
        }
        let members = context.selection.nodes(cluster).filter_map(as_pod_member);
        let mut answers = std::pin::pin!(context.client.sweep(members.collect(), ask));
        while let Some(Answer { name, gpus }) = answers.next().await {
            match gpus {
                Ok(gpus) => {
                    let sets = gpus.into_iter().map(|gpu| gpu.counter_sets);
                    counters.by_node.insert(name, sets.collect());
                }
                Err(failure) => {
                    let cause = context.advice.failure(&failure);
                    remark(&format!("{name}: no fabric counters: {cause}"));
                    counters.lacks_an_answer = true;
                }
            }
        }
        counters
    }

    /// One node's sets, by GPU index.
    pub fn of(&self, node: &str) -> &[Vec<FabricCounterSet>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }
}

fn as_pod_member(selected: Selected) -> Option<PodMember> {
    let mut fabrics = selected.devices().filter_map(|gpu| gpu.fabric.as_ref());
    if !fabrics.any(|fabric| fabric.ualink.is_some()) {
        return None;
    }
    Some(PodMember {
        name: selected.name().into(),
        address: selected.entry.address().parse().ok()?,
    })
}

async fn ask(client: Client, member: PodMember) -> Answer {
    let call = client.call(&member.address, |connection| async {
        let mut agent = GpuTopologyClient::new(connection);
        agent.get_fabric(GetFabricRequest::default()).await
    });
    Answer {
        gpus: call.await.map(|reply| reply.into_inner().devices),
        name: member.name,
    }
}

pub struct Row<'a> {
    node: &'a str,
    gpu: u32,
    set: &'a FabricCounterSet,
    instance: &'a str,
    counter: &'a FabricCounter,
}

type Column = table::Column<fn(&Row) -> Cell>;

pub const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
    Column::new("GPU", "gpu", |row| row.gpu.into()),
    Column::new("CATEGORY", "category", |row| {
        word(row.set.category()).into()
    }),
    Column::new("INSTANCE", "instance", |row| row.instance.into()),
    Column::new("ID", "id", |row| format!("{:#x}", row.counter.id).into()),
    Column::new("COUNTER", "counter", |row| Cell::from(&row.counter.name)),
    Column::new("VALUE", "value", |row| row.counter.value.into()).right(),
];

pub fn add_rows(table: &mut Table<fn(&Row) -> Cell>, node: &str, gpu: &DeviceFabric) {
    for set in &gpu.counter_sets {
        for instance in &set.instances {
            for counter in &instance.counters {
                table.add(&Row {
                    node,
                    gpu: gpu.index,
                    set,
                    instance: &instance.name,
                    counter,
                });
            }
        }
    }
}
