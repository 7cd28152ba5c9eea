//! `topoctl fabric`.

use std::collections::HashMap;

use futures_util::StreamExt;
use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::topology::{domain, replies};

use super::devices::explanations;
use super::prelude::*;
use crate::discovery::hosts::Address;

#[derive(clap::Args)]
pub struct Args {
    /// List AMD's fabric counters; JSON always has them
    #[arg(long)]
    counters: bool,
}

/// By node name, then by GPU index.
type Counters = HashMap<String, Vec<Vec<FabricCounterSet>>>;

/// Counters are not part of the topology, so pod members are asked a second time. The flag is false
/// if one did not answer.
async fn fetch_counters(context: &Context, cluster: &Cluster) -> (Counters, bool) {
    let is_in_a_pod = |selected: &Selected| {
        selected.gpus().any(|gpu| {
            gpu.fabric
                .as_ref()
                .is_some_and(|fabric| fabric.ualink.is_some())
        })
    };
    let live = context
        .selected(cluster)
        .take_while(|_| context.common.from.is_empty());
    let members = live.filter(is_in_a_pod).filter_map(|selected| {
        Some((
            selected.entry.name().to_owned(),
            selected.entry.address().parse().ok()?,
        ))
    });
    let answers = context.client.sweep(
        members.collect(),
        |client, (name, address): (String, Address)| async move {
            let get = |connection| async {
                GpuTopologyClient::new(connection)
                    .get_fabric(GetFabricRequest::default())
                    .await
            };
            (name, client.call(&address, get).await)
        },
    );
    let (mut counters, mut is_complete) = (Counters::new(), true);
    for (name, answer) in answers.collect::<Vec<_>>().await {
        match answer {
            Ok(reply) => drop(
                counters.insert(
                    name,
                    reply
                        .into_inner()
                        .devices
                        .into_iter()
                        .map(|gpu| gpu.counter_sets)
                        .collect(),
                ),
            ),
            Err(failure) => {
                remark(&printable(&format!(
                    "{name}: no fabric counters: {failure}"
                )));
                is_complete = false;
            }
        }
    }
    (counters, is_complete)
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let wants_counters = args.counters || context.format == Format::Json;
    let (counters, is_complete) = if wants_counters {
        fetch_counters(context, &cluster).await
    } else {
        (Counters::new(), true)
    };
    let reply = |Selected { entry, node, bits }: Selected| GetFabricResponse {
        freshness: entry.freshness(),
        ..replies::fabric(
            node,
            gputopo_shared::ids::gpu_set::GpuSet::from_bits(bits),
            counters.get(entry.name()).map_or(&[], Vec::as_slice),
        )
    };
    let status = if context.format == Format::Json {
        json::print_nodes(context, &cluster, reply)?
    } else {
        let (mut table, mut notes) = (
            context.table(if args.counters {
                COUNTER_COLUMNS
            } else {
                COLUMNS
            })?,
            Vec::new(),
        );
        for selected in context.selected(&cluster) {
            notes.extend(explanations(&selected, &[Aspect::Fabric]));
            let name = selected.entry.name();
            for gpu in reply(selected).devices {
                if args.counters {
                    add_counters(&mut table, name, &gpu)
                } else {
                    add_standing(&mut table, name, &gpu)
                }
            }
        }
        context.print(table)?;
        notes.iter().try_for_each(|note| context.say(note))?;
        context.finish(&cluster)?
    };
    Ok(if is_complete {
        status
    } else {
        exit::COULD_NOT_TELL
    })
}

const COLUMNS: &[&str] = &[
    "NODE|node",
    "GPU|gpu",
    "uuid",
    "KIND|kind",
    "STATE|state",
    "HEALTH|health",
    "DOMAIN|domain",
    "PLACE|place",
];

fn add_standing(table: &mut Table, name: &str, gpu: &DeviceFabric) {
    let Some(fabric) = &gpu.fabric else {
        let kind = (gpu.status() == DeviceStatus::Ok && gpu.problems.is_empty()).then_some("none");
        return table.add(cells![name, gpu.index, &gpu.uuid, kind, "", "", "", ""]);
    };
    let state = Cell::from(domain::FabricState::of(fabric).to_string())
        .graded(domain::is_down(fabric).then_some(Severity::Warn));
    let faults: Vec<String> = domain::health_faults(fabric)
        .into_iter()
        .map(|fault| fault.text.to_owned())
        .collect();
    let summary = fabric
        .nvlink
        .as_ref()
        .and_then(|nvlink| nvlink.health.as_ref())
        .map(FabricHealth::summary);
    let health = match summary {
        _ if !faults.is_empty() => Cell::from(faults.join(", ")).graded(Some(Severity::Fail)),
        Some(HealthSummary::Healthy) => Cell::from("healthy").graded(None),
        _ => Cell::default(),
    };
    let labelled = |label: &str, value: Option<u32>| value.map(|value| format!("{label} {value}"));
    let (kind, place) = match (&fabric.ualink, &gpu.rack_position) {
        (Some(pod), _) => {
            let members = IdSet::from_iter(pod.vpod_active_accelerators.iter().copied());
            let members = (!members.is_empty()).then(|| format!("members {members}"));
            let rate = pod.bytes_per_second.map(gputopo_shared::text::rate);
            (
                word(pod.link_type()),
                vec![
                    labelled("id", pod.accelerator_id),
                    members,
                    labelled("pod of", pod.ppod_size),
                    rate,
                    pod.latency_ns.map(|latency| format!("{latency} ns")),
                ],
            )
        }
        (None, Some(rack)) => (
            "nvlink".into(),
            vec![
                Some(format!("rack {}", rack.chassis_serial)),
                labelled("tray", rack.tray),
                labelled("slot", rack.slot),
            ],
        ),
        (None, None) => ("nvlink".into(), Vec::new()),
    };
    table.add(cells![
        name,
        gpu.index,
        &gpu.uuid,
        kind,
        state,
        health,
        units::domain(&fabric.domain_id),
        place.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ]);
}

const COUNTER_COLUMNS: &[&str] = &[
    "NODE|node",
    "GPU|gpu",
    "CATEGORY|category",
    "INSTANCE|instance",
    "ID|id",
    "COUNTER|counter",
    ">VALUE|value",
];

fn add_counters(table: &mut Table, name: &str, gpu: &DeviceFabric) {
    for (set, instance) in gpu
        .counter_sets
        .iter()
        .flat_map(|set| set.instances.iter().map(move |instance| (set, instance)))
    {
        for counter in &instance.counters {
            table.add(cells![
                name,
                gpu.index,
                word(set.category()),
                &instance.name,
                format!("{:#x}", counter.id),
                &counter.name,
                counter.value
            ]);
        }
    }
}
