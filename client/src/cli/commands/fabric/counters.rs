//! AMD's fabric counters. They are no part of the topology, so pod members are asked a second time.

use std::collections::HashMap;

use anyhow::Result;
use futures_util::TryStreamExt;
use gputopo_proto::v1::{DeviceFabric, FabricCounter, FabricCounterSet};
use gputopo_shared::text::word;

use crate::cli::agents::{Agents, Answer};
use crate::cli::context::Context;
use crate::cli::output::remark;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell, Table};
use crate::view::cluster::Cluster;

#[derive(Default)]
pub struct Counters {
    /// Each node's sets of counters, by GPU index.
    by_node: HashMap<String, Vec<Vec<FabricCounterSet>>>,
    pub lacks_an_answer: bool,
}

impl Counters {
    /// Names each member that does not answer. With `--from`, nobody is asked.
    pub async fn fetch(context: &Context, cluster: &Cluster) -> Result<Self> {
        let mut counters = Self::default();
        if !context.common.from.is_empty() {
            return Ok(counters);
        }
        let members = context.selection.nodes(cluster).filter(is_pod_member);
        let targets = members.filter_map(|member| member.entry.target());
        let mut answers = context.fabrics(Agents::only(targets.collect())).await?;
        while let Some(Answer { label, reply, .. }) = answers.try_next().await? {
            match reply {
                Ok(reply) => {
                    let sets = reply.devices.into_iter().map(|gpu| gpu.counter_sets);
                    counters.by_node.insert(label, sets.collect());
                }
                Err(failure) => {
                    let cause = context.advice.failure(&failure);
                    remark(&format!("{label}: no fabric counters: {cause}"));
                    counters.lacks_an_answer = true;
                }
            }
        }
        Ok(counters)
    }

    /// One node's sets, by GPU index.
    pub fn of(&self, node: &str) -> &[Vec<FabricCounterSet>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }
}

fn is_pod_member(selected: &Selected) -> bool {
    let mut fabrics = selected.devices().filter_map(|gpu| gpu.fabric.as_ref());
    fabrics.any(|fabric| fabric.ualink.is_some())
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
