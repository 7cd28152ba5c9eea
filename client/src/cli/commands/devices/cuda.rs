//! A row for each GPU that CUDA describes.

use gputopo_proto::v1::CudaProperties;

use crate::cli::grades::Grades;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell, Table};
use crate::cli::units;

const KHZ_PER_MHZ: u32 = 1000;
const BYTES_PER_KIB: u32 = 1024;

pub struct Row<'a> {
    node: &'a str,
    gpu: u32,
    cuda: &'a CudaProperties,
}

type Column = table::Column<fn(&Row) -> Cell>;

pub const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
    Column::new("GPU", "gpu", |row| row.gpu.into()),
    Column::new("ORDINAL", "ordinal", |row| row.cuda.ordinal.into()).right(),
    Column::new("NAME", "name", |row| Cell::from(&row.cuda.name)),
    Column::new("CC", "compute_capability", |row| {
        Cell::from(&row.cuda.compute_capability)
    }),
    Column::new("MEMORY", "total_memory_bytes", |row| {
        units::memory(row.cuda.total_memory_bytes)
    })
    .right(),
    Column::new("SMS", "multiprocessor_count", |row| {
        row.cuda.multiprocessor_count.into()
    })
    .right(),
    Column::new("THREADS", "max_threads_per_block", |row| {
        row.cuda.max_threads_per_block.into()
    })
    .right(),
    Column::new("WARP", "warp_size", |row| row.cuda.warp_size.into()).right(),
    Column::new("MEM CLOCK", "memory_clock_khz", memory_clock).right(),
    Column::new("BUS BITS", "memory_bus_width_bits", |row| {
        row.cuda.memory_bus_width_bits.into()
    })
    .right(),
    Column::new("L2", "l2_cache_bytes", l2_cache).right(),
    Column::new("FEATURES", "features", features),
];

pub fn add_rows(table: &mut Table<fn(&Row) -> Cell>, selected: &Selected, _: &Grades) {
    for gpu in selected.devices() {
        if let Some(cuda) = &gpu.cuda {
            table.add(&Row {
                node: selected.name(),
                gpu: gpu.index,
                cuda,
            });
        }
    }
}

fn memory_clock(row: &Row) -> Cell {
    let khz = row.cuda.memory_clock_khz;
    khz.map(|khz| Cell::with_raw(format!("{} MHz", khz / KHZ_PER_MHZ), khz))
        .into()
}

fn l2_cache(row: &Row) -> Cell {
    let bytes = row.cuda.l2_cache_bytes;
    bytes
        .map(|bytes| Cell::with_raw(format!("{} KiB", bytes / BYTES_PER_KIB), bytes))
        .into()
}

fn features(row: &Row) -> Cell {
    let cuda = row.cuda;
    let mut names = Vec::new();
    for (name, is_there) in [
        ("ecc", cuda.ecc_enabled),
        ("unified-addressing", cuda.unified_addressing),
        ("managed-memory", cuda.managed_memory),
        ("cooperative-launch", cuda.cooperative_launch),
        ("gpudirect-rdma", cuda.gpu_direct_rdma),
        ("memory-pools", cuda.memory_pools),
        ("cluster-launch", cuda.cluster_launch),
    ] {
        if is_there == Some(true) {
            names.push(name);
        }
    }
    names.join(" ").into()
}
