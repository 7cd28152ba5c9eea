//! `topoctl bind`: the environment that puts a job on its GPUs, CPUs and NICs.

use std::collections::BTreeSet;
use std::sync::Arc;

use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::topology::network::{Network, Port};

use super::prelude::*;
use crate::discovery::groups::Groups;
use crate::place::Placer;
use gputopo_shared::ids::selector::GpuSelector;

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = Arc::new(context.load().await?);
    let placement = Placer::new(cluster.clone(), Groups::default())
        .explain(&super::explain::selection(context, &cluster))?;
    let mut environments = Vec::new();
    for placed in &placement.nodes {
        let node = cluster
            .get(&placed.name)
            .and_then(crate::view::entry::Entry::node)
            .unwrap_or_default();
        environments.push((
            &placed.name,
            environment(placed, &node, &context.selectors).context(placed.name.clone())?,
        ));
    }
    ensure!(
        !environments.is_empty() || cluster.troubled().next().is_some(),
        "there is no GPU to bind to"
    );
    if context.format == Format::Json {
        let node = |(name, variables): &(_, Vec<(&str, String)>)| json!({ "name": name, "environment": variables.iter().cloned().collect::<std::collections::BTreeMap<_, _>>() });
        json::print(
            context,
            &json!({ "nodes": environments.iter().map(node).collect::<Vec<_>>() }),
        )?;
        return context.finish(&cluster);
    }
    let mut table = context.table(&["node", "variable", "value"])?;
    for (name, variables) in &environments {
        if environments.len() > 1 {
            context.say(&format!("# {name}"))?;
        }
        for (variable, value) in variables {
            context.say(&format!("{variable}={value}"))?;
            table.add(cells![*name, *variable, value]);
        }
    }
    if !context.is_table() {
        context.print(table)?;
    }
    context.finish(&cluster)
}

/// The names by which the vendor's runtime knows a GPU, or the partitions of it that were selected.
fn runtime_names(gpu: &Device, selectors: &[GpuSelector]) -> Result<Vec<String>> {
    ensure!(
        !matches!(gpu.status(), DeviceStatus::Lost | DeviceStatus::Unreadable),
        "gpu{} is {}",
        gpu.index,
        word(gpu.status())
    );
    let name = |uuid: &str, ordinal: Option<u32>| {
        if uuid.is_empty() {
            ordinal.map(|ordinal| ordinal.to_string())
        } else {
            Some(uuid.into())
        }
    };
    let is_whole = selectors.is_empty()
        || selectors
            .iter()
            .any(|selector| selector.matches_ids(gpu.index, &gpu.uuid, &gpu.pci_address));
    let is_selected = |part: &&Partition| {
        is_whole
            || selectors
                .iter()
                .any(|selector| selector.matches_ids(u32::MAX, &part.uuid, ""))
    };
    let names = match gpu.vendor() {
        _ if !gpu.partitions.is_empty() => gpu
            .partitions
            .iter()
            .filter(is_selected)
            .map(|part| name(&part.uuid, part.rocr_ordinal))
            .collect(),
        Vendor::Amd => name(&gpu.uuid, gpu.amd.as_ref().and_then(|amd| amd.rocr_ordinal))
            .map(|name| vec![name]),
        _ => name(&gpu.uuid, gpu.nvml_index).map(|name| vec![name]),
    };
    names.with_context(|| format!("nothing says what the runtime calls gpu{}", gpu.index))
}

fn environment(
    placed: &PlacedNode,
    node: &Node,
    selectors: &[GpuSelector],
) -> Result<Vec<(&'static str, String)>> {
    let gpus: Vec<&Device> = placed
        .gpus
        .iter()
        .map(|gpu| &node.devices[gpu.index as usize])
        .collect();
    let is_amd = gpus[0].vendor() == Vendor::Amd;
    ensure!(
        gpus.iter().all(|gpu| gpu.vendor() == gpus[0].vendor()),
        "a job cannot have GPUs of two vendors"
    );
    let names = gpus
        .iter()
        .map(|gpu| runtime_names(gpu, selectors))
        .collect::<Result<Vec<_>>>()?
        .concat();
    let network = Network::working(node);
    let ports = gpus
        .iter()
        .flat_map(|gpu| network.best_for(gpu))
        .filter(Port::is_for_verbs);
    let nics: BTreeSet<String> = ports.filter_map(|port| port.name()).collect();
    // A set is given only when every GPU's part of it is known.
    let cpus = placed.gpus.iter().try_fold(IdSet::default(), |all, gpu| {
        Some(
            all.union(
                &gpu.cpus
                    .parse()
                    .ok()
                    .filter(|cpus: &IdSet| !cpus.is_empty())?,
            ),
        )
    });
    let numa_nodes = placed
        .gpus
        .iter()
        .map(|gpu| gpu.numa_node)
        .collect::<Option<IdSet>>();
    let variables = [
        (
            "CUDA_DEVICE_ORDER",
            (!is_amd && gpus.iter().any(|gpu| gpu.uuid.is_empty())).then(|| "PCI_BUS_ID".into()),
        ),
        (
            if is_amd {
                "ROCR_VISIBLE_DEVICES"
            } else {
                "CUDA_VISIBLE_DEVICES"
            },
            Some(names.join(",")),
        ),
        // The leading = asks NCCL for exact names, so that mlx5_1 does not also match mlx5_10.
        (
            "NCCL_IB_HCA",
            (!nics.is_empty()).then(|| format!("={}", Vec::from_iter(nics).join(","))),
        ),
        ("TOPO_CPUS", cpus.map(|cpus| cpus.to_string())),
        ("TOPO_NUMA", numa_nodes.map(|nodes| nodes.to_string())),
    ];
    let known: Vec<(&str, String)> = variables
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect();
    // These lines go to a shell, and the names in them came from an agent or a file.
    let is_plain = |value: &String| {
        value
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"=,:_-/.".contains(&byte))
    };
    ensure!(
        known.iter().all(|(_, value)| is_plain(value)),
        "a GPU's or NIC's name has characters that a shell would act on"
    );
    Ok(known)
}
