//! `topoctl matrix`.

use gputopo_shared::topology::graph::{LinkGraph, class_label, pair_label};
use gputopo_shared::topology::pcie::distance_at;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Args {
    /// Show each pair's one-way rate in GB/s in place of its path
    #[arg(long)]
    bandwidth: bool,
}

/// Rows and columns are the selected GPUs. `None` is unknown.
#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Matrix {
    gpus: Vec<u32>,
    nics: Vec<String>,
    matrix: Vec<Vec<Option<String>>>,
    bytes_per_second: Vec<Vec<Option<u64>>>,
    gpu_nic: Vec<Vec<Option<&'static str>>>,
    cpu_affinity: Vec<Option<String>>,
    numa_affinity: Vec<Option<String>>,
    gpu_numa_id: Vec<Option<String>>,
}

impl Matrix {
    fn of(selected: &Selected) -> Self {
        let (graph, nics) = (LinkGraph::new(&selected.node.devices), &selected.node.nics);
        let row = |a: &Device| {
            selected
                .gpus()
                .map(|b| graph.pair(a.index as usize, b.index as usize))
                .collect()
        };
        let pairs: Vec<Vec<GpuPair>> = selected.gpus().map(row).collect();
        let known = |text: &String| (!text.is_empty()).then(|| text.clone());
        Self {
            gpus: selected.gpus().map(|gpu| gpu.index).collect(),
            nics: nics.iter().map(|nic| nic.name.clone()).collect(),
            matrix: pairs
                .iter()
                .map(|row| row.iter().map(pair_label).collect())
                .collect(),
            bytes_per_second: pairs
                .iter()
                .map(|row| row.iter().map(|pair| pair.bytes_per_second).collect())
                .collect(),
            gpu_nic: selected
                .gpus()
                .map(|gpu| {
                    nics.iter()
                        .map(|nic| class_label(distance_at(&nic.gpu_distances, gpu.index as usize)))
                        .collect()
                })
                .collect(),
            cpu_affinity: selected
                .gpus()
                .map(|gpu| known(&gpu.cpu_affinity))
                .collect(),
            numa_affinity: selected
                .gpus()
                .map(|gpu| known(&gpu.numa_affinity))
                .collect(),
            gpu_numa_id: selected
                .gpus()
                .map(|gpu| gpu.gpu_numa_node.map(|id| id.to_string()))
                .collect(),
        }
    }

    fn table(&self, bandwidth: bool) -> Table {
        let gpus = self.gpus.iter().map(|gpu| format!("GPU{gpu}"));
        let headings: Vec<String> = [String::new()]
            .into_iter()
            .chain(gpus)
            .chain(self.nics.iter().cloned())
            .chain(["CPUS".into(), "NUMA".into()])
            .map(|title| format!("{title}|"))
            .collect();
        let mut table = Table::new(
            &headings.iter().map(String::as_str).collect::<Vec<_>>(),
            false,
        );
        for (row, gpu) in self.gpus.iter().enumerate() {
            let to_gpu = |(label, rate): (&Option<String>, &Option<u64>)| match label.as_deref() {
                Some("X") => Cell::from("X"),
                _ if bandwidth => rate
                    .map_or("?".into(), |rate| format!("{:.0}", rate as f64 / 1e9))
                    .into(),
                Some(fast)
                    if ["NV", "XGMI", "UALINK"]
                        .iter()
                        .any(|kind| fast.starts_with(kind)) =>
                {
                    Cell::from(fast).graded(None)
                }
                label => label.unwrap_or("?").into(),
            };
            let mut cells = cells![format!("GPU{gpu}")];
            cells.extend(
                self.matrix[row]
                    .iter()
                    .zip(&self.bytes_per_second[row])
                    .map(to_gpu),
            );
            cells.extend(
                self.gpu_nic[row]
                    .iter()
                    .map(|label| label.unwrap_or("?").into()),
            );
            cells.extend(cells![
                self.cpu_affinity[row].clone(),
                self.numa_affinity[row].clone()
            ]);
            table.add(cells);
        }
        table
    }

    fn add_pairs(&self, name: &str, table: &mut Table) {
        for (row, gpu) in self.gpus.iter().enumerate() {
            for (column, peer) in self
                .gpus
                .iter()
                .enumerate()
                .filter(|(column, _)| *column != row)
            {
                table.add(cells![
                    name,
                    *gpu,
                    format!("gpu{peer}"),
                    self.matrix[row][column].clone(),
                    self.bytes_per_second[row][column]
                ]);
            }
            for (nic, label) in self.nics.iter().zip(&self.gpu_nic[row]) {
                table.add(cells![name, *gpu, nic, *label, Cell::default()]);
            }
        }
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    if context.format == Format::Json {
        return json::print_nodes(context, &cluster, |selected| Matrix::of(&selected));
    }
    let mut pairs = context.table(&["node", "gpu", "peer", "path", "bytes_per_second"])?;
    // Alike nodes are shown once.
    let mut kinds: Vec<(Vec<u8>, Vec<&str>)> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for selected in context.selected(&cluster) {
        let matrix = Matrix::of(&selected);
        if !context.is_table() {
            matrix.add_pairs(selected.entry.name(), &mut pairs);
            pairs.drain_into(&mut context.out)?;
            continue;
        }
        let mut text = Vec::new();
        if matrix.gpus.is_empty() {
            writeln!(text, "no GPU")?;
        } else {
            matrix.table(args.bandwidth).drain_into(&mut text)?;
        }
        let position = *positions.entry(text.clone()).or_insert(kinds.len());
        if position == kinds.len() {
            kinds.push((text, Vec::new()));
        }
        kinds[position].1.push(selected.entry.name());
    }
    for (position, (text, names)) in kinds.into_iter().enumerate() {
        writeln!(
            context.out,
            "{}{}",
            if position > 0 { "\n" } else { "" },
            printable(&crate::discovery::hosts::compress(names))
        )?;
        context.out.write_all(&text)?;
    }
    context.finish(&cluster)
}
