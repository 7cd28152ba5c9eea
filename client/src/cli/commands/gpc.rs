//! `topoctl gpc`.

use gputopo_shared::topology::replies;

use super::{devices::explanations, prelude::*};

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    if context.format == Format::Json {
        let body = |Selected { entry, node, bits }: Selected| GetGpcMasksResponse {
            freshness: entry.freshness(),
            ..replies::gpcs(node, gputopo_shared::ids::gpu_set::GpuSet::from_bits(bits))
        };
        return json::print_nodes(context, &cluster, body);
    }
    let columns = [
        "NODE|node",
        "GPU|gpu",
        "uuid",
        "SOURCE|source",
        ">GPC|gpc",
        ">TPCS|tpcs",
        "TPC MASK|tpc_mask",
        "xccs",
        "shader_engines",
        "compute_units",
        "compute_unit_slots",
    ];
    let mut table = context.table(&columns)?;
    let mut shaders = Table::new(
        &[
            "NODE",
            "GPU",
            "SOURCE",
            ">XCCS",
            ">ENGINES",
            ">CUS",
            ">CU SLOTS",
        ],
        false,
    );
    let (mut notes, none) = (Vec::new(), Cell::default);
    for selected in context.selected(&cluster) {
        let name = selected.entry.name();
        for (gpu, layout) in selected
            .gpus()
            .filter_map(|gpu| Some((gpu, gpu.gpc.as_ref()?)))
        {
            let (source, digits) = (
                word(layout.source()),
                layout
                    .gpcs
                    .iter()
                    .map(|gpc| gpc.tpc_mask.len().saturating_sub(2))
                    .max()
                    .unwrap_or(0)
                    .min(256),
            );
            for gpc in &layout.gpcs {
                let mask = Cell::with_raw(
                    format!("0x{:0>digits$}", gpc.tpc_mask.trim_start_matches("0x")),
                    &gpc.tpc_mask,
                );
                table.add(cells![
                    name,
                    gpu.index,
                    &gpu.uuid,
                    &source,
                    gpc.id,
                    gpc.tpc_count,
                    mask,
                    none(),
                    none(),
                    none(),
                    none()
                ]);
            }
            let Some(ShaderCounts {
                xccs,
                shader_engines,
                compute_units,
                compute_unit_slots,
            }) = layout.shader_counts
            else {
                continue;
            };
            if context.is_table() {
                shaders.add(cells![
                    name,
                    gpu.index,
                    source,
                    xccs,
                    shader_engines,
                    compute_units,
                    compute_unit_slots
                ]);
            } else {
                table.add(cells![
                    name,
                    gpu.index,
                    &gpu.uuid,
                    source,
                    none(),
                    none(),
                    none(),
                    xccs,
                    shader_engines,
                    compute_units,
                    compute_unit_slots
                ]);
            }
        }
        notes.extend(explanations(&selected, &[Aspect::Gpc]));
        if selected
            .entry
            .agent()
            .is_some_and(|agent| agent.origin() == Origin::Imported)
        {
            notes.push(format!("{name}: this kind of file holds no GPC layout"));
        }
    }
    if table.has_rows() || !context.is_table() {
        context.print(table)?;
        context.say("From Hopper on, these are not launch masks.")?;
    }
    if shaders.has_rows() {
        context.print(shaders)?;
    }
    notes.iter().try_for_each(|note| context.say(note))?;
    context.finish(&cluster)
}
