//! `topoctl devices`.

use std::collections::BTreeMap;

use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::topology::graph::class_label;
use gputopo_shared::topology::pcie::distance_at;
use gputopo_shared::topology::replies;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Args {
    /// List the RDMA NICs, each with its nearest GPUs
    #[arg(long, conflicts_with = "cuda")]
    nics: bool,
    /// List what CUDA says of each GPU
    #[arg(long)]
    cuda: bool,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    if context.format == Format::Json {
        let body = |Selected { entry, node, bits }: Selected| ListDevicesResponse {
            freshness: entry.freshness(),
            ..replies::devices(node, gputopo_shared::ids::gpu_set::GpuSet::from_bits(bits))
        };
        return json::print_nodes(context, &cluster, body);
    }
    let (columns, add_rows): (&[&str], fn(&mut Table, &Selected)) = match args {
        Args { nics: true, .. } => (NIC_COLUMNS, add_nics),
        Args { cuda: true, .. } => (CUDA_COLUMNS, add_cuda),
        _ => (GPU_COLUMNS, add_gpus),
    };
    let aspects: &[Aspect] = if args.cuda {
        &[Aspect::Cuda]
    } else {
        &[Aspect::Inventory]
    };
    let (mut table, mut notes) = (context.table(columns)?, Vec::new());
    for selected in context.selected(&cluster) {
        add_rows(&mut table, &selected);
        notes.extend(explanations(&selected, aspects));
    }
    if table.has_rows() || !context.is_table() {
        context.print(table)?;
    }
    notes.iter().try_for_each(|note| context.say(note))?;
    context.finish(&cluster)
}

/// Why fields are missing, each reason once with its GPUs; and for a node with no GPU, where the
/// agent looked.
pub fn explanations(selected: &Selected, aspects: &[Aspect]) -> Vec<String> {
    let name = selected.entry.name();
    if selected.node.devices.is_empty() {
        let source = |source: &Source| {
            format!(
                "  {} ({}): {}",
                source.name,
                word(source.state()),
                source.detail
            )
        };
        return [format!("{name} has no GPU. The agent looked here:")]
            .into_iter()
            .chain(selected.node.sources.iter().map(source))
            .collect();
    }
    let mut gpus_by_reason = BTreeMap::<String, Vec<u32>>::new();
    for gpu in selected.gpus() {
        gpus_by_reason
            .entry(units::reasons(gpu, aspects))
            .or_default()
            .push(gpu.index);
    }
    gpus_by_reason.remove("");
    gpus_by_reason
        .into_iter()
        .map(|(reason, gpus)| format!("{name} gpu{}: {reason}", IdSet::from_iter(gpus)))
        .collect()
}

const GPU_COLUMNS: &[&str] = &[
    "NODE|node",
    "GPU|gpu",
    "STATUS|status",
    "MODEL|model",
    ">MEMORY|memory_bytes",
    "PCI|pci_address",
    "PCIE|pcie",
    "NUMA|numa_affinity",
    "CPUS|cpu_affinity",
    ">NVML|nvml_index",
    ">MINOR|minor",
    ">MODULE|module_id",
    "UUID|uuid",
    "serial",
    "driver_version",
    "problems",
];

fn add_gpus(table: &mut Table, selected: &Selected) {
    let (name, none) = (selected.entry.name(), Cell::default);
    for gpu in selected.gpus() {
        let pcie = if gpu.c2c.is_some() {
            "C2C".into()
        } else {
            units::pcie(gpu.pcie.as_ref().and_then(|path| path.link))
        };
        table.add(cells![
            name,
            gpu.index,
            units::status(gpu.status()),
            &gpu.model,
            units::memory(gpu.memory_total_bytes),
            &gpu.pci_address,
            pcie,
            &gpu.numa_affinity,
            &gpu.cpu_affinity,
            gpu.nvml_index,
            gpu.minor,
            gpu.module_id,
            &gpu.uuid,
            &gpu.serial,
            &gpu.driver_version,
            units::reasons(gpu, &[Aspect::Inventory]),
        ]);
        for part in &gpu.partitions {
            let size = part.compute_units.map(|units| {
                counted(
                    units,
                    if gpu.vendor() == Vendor::Amd {
                        "CU"
                    } else {
                        "SM"
                    },
                )
            });
            let words = [
                Some(gpu.partition_mode.clone()),
                Some(part.profile.clone()),
                size,
            ]
            .into_iter()
            .flatten()
            .filter(|word| !word.is_empty());
            let description = words.collect::<Vec<_>>().join(" ");
            table.add(cells![
                name,
                format!("{}.{}", gpu.index, part.index),
                none(),
                Cell::with_raw(format!("└ {description}"), description),
                units::memory(part.memory_bytes),
                none(),
                none(),
                none(),
                none(),
                none(),
                part.render_minor,
                none(),
                &part.uuid,
                none(),
                none(),
                none(),
            ]);
        }
    }
}

const NIC_COLUMNS: &[&str] = &[
    "NODE|node",
    "NIC|nic",
    "PORT|port",
    "STATE|state",
    "TYPE|link_layer",
    ">RATE|bytes_per_second",
    "PCI|pci_address",
    "PCIE|pcie",
    "NUMA|numa_node",
    "NEAREST GPUS|nearest_gpus",
];

fn add_nics(table: &mut Table, selected: &Selected) {
    for nic in &selected.node.nics {
        let distance = |gpu: &Device| distance_at(&nic.gpu_distances, gpu.index as usize);
        let nearest = selected
            .gpus()
            .map(distance)
            .filter(|class| *class != PathClass::Unspecified)
            .min()
            .and_then(|class| {
                Some(format!(
                    "{} ({})",
                    selected
                        .gpus()
                        .filter(|gpu| distance(gpu) == class)
                        .map(|gpu| gpu.index)
                        .collect::<IdSet>(),
                    class_label(class)?
                ))
            });
        for port in nic
            .ports
            .iter()
            .map(Some)
            .chain(nic.ports.is_empty().then_some(None))
        {
            let state = port
                .map(NicPort::state)
                .filter(|state| *state != PortState::Unspecified);
            table.add(cells![
                selected.entry.name(),
                &nic.name,
                port.map(|port| port.number),
                state.map(|state| Cell::from(word(state))
                    .graded((state != PortState::Active).then_some(Severity::Warn))),
                port.map(|port| &port.link_layer),
                units::rate(port.and_then(|port| port.bytes_per_second)),
                &nic.pci_address,
                units::pcie(nic.pcie.as_ref().and_then(|path| path.link)),
                nic.numa_node,
                nearest.clone(),
            ]);
        }
    }
}

const CUDA_COLUMNS: &[&str] = &[
    "NODE|node",
    "GPU|gpu",
    ">ORDINAL|ordinal",
    "NAME|name",
    "CC|compute_capability",
    ">MEMORY|total_memory_bytes",
    ">SMS|multiprocessor_count",
    ">THREADS|max_threads_per_block",
    ">WARP|warp_size",
    ">MEM CLOCK|memory_clock_khz",
    ">BUS BITS|memory_bus_width_bits",
    ">L2|l2_cache_bytes",
    "FEATURES|features",
];

fn add_cuda(table: &mut Table, selected: &Selected) {
    for (gpu, cuda) in selected
        .gpus()
        .filter_map(|gpu| Some((gpu, gpu.cuda.as_ref()?)))
    {
        let features = [
            ("ecc", cuda.ecc_enabled),
            ("unified-addressing", cuda.unified_addressing),
            ("managed-memory", cuda.managed_memory),
            ("cooperative-launch", cuda.cooperative_launch),
            ("gpudirect-rdma", cuda.gpu_direct_rdma),
            ("memory-pools", cuda.memory_pools),
            ("cluster-launch", cuda.cluster_launch),
        ];
        let features: Vec<&str> = features
            .into_iter()
            .filter(|(_, has)| *has == Some(true))
            .map(|(name, _)| name)
            .collect();
        table.add(cells![
            selected.entry.name(),
            gpu.index,
            cuda.ordinal,
            &cuda.name,
            &cuda.compute_capability,
            units::memory(cuda.total_memory_bytes),
            cuda.multiprocessor_count,
            cuda.max_threads_per_block,
            cuda.warp_size,
            cuda.memory_clock_khz
                .map(|khz| Cell::with_raw(format!("{} MHz", khz / 1000), khz)),
            cuda.memory_bus_width_bits,
            cuda.l2_cache_bytes
                .map(|bytes| Cell::with_raw(format!("{} KiB", bytes / 1024), bytes)),
            features.join(" "),
        ]);
    }
}
