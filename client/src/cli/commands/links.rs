//! `topoctl links`.

use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::topology::nvlink::version_name;
use gputopo_shared::topology::replies;

use super::{devices::explanations, prelude::*};

#[derive(clap::Args)]
pub struct Args {
    /// A row for each link, as in CSV, in place of one for each set of like links
    #[arg(long)]
    each: bool,
}

pub fn far_end(link: &Link, node: &Node, names_switch: bool) -> String {
    let switch = link
        .far_switch
        .and_then(|switch| node.switch_pci_addresses.get(switch as usize))
        .filter(|_| names_switch);
    match (link.far_gpu, link.far_end()) {
        (Some(gpu), _) => format!("gpu{gpu}"),
        (_, FarEnd::Unspecified) => link.far_pci_address.clone(),
        (_, end) => format!("{} {}", word(end), switch.unwrap_or(&link.far_pci_address))
            .trim()
            .into(),
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    if context.format == Format::Json {
        let body = |Selected { entry, node, bits }: Selected| GetNvlinksResponse {
            freshness: entry.freshness(),
            ..replies::links(node, gputopo_shared::ids::gpu_set::GpuSet::from_bits(bits))
        };
        return json::print_nodes(context, &cluster, body);
    }
    let columns = [
        "NODE|node",
        "GPU|gpu",
        "uuid",
        "LINKS|link",
        ">COUNT",
        "KIND|kind",
        "VERSION|version",
        "raw_version",
        "STATE|state",
        "FAR END|far_end",
        "far_link",
        ">RATE EACH|nominal_bytes_per_second",
        ">SIGNALLING|signalling_bytes_per_second",
    ];
    let (mut table, mut notes, each) = (
        context.table(&columns)?,
        Vec::new(),
        args.each || !context.is_table(),
    );
    for selected in context.selected(&cluster) {
        for gpu in selected.gpus() {
            add_rows(&mut table, &selected, gpu, each);
        }
        notes.extend(explanations(&selected, &[Aspect::Links]));
        if selected.gpus().next().is_some()
            && selected
                .gpus()
                .all(|gpu| gpu.links.is_empty() && units::reasons(gpu, &[Aspect::Links]).is_empty())
        {
            notes.push(format!(
                "{} has no NVLink or XGMI link",
                selected.entry.name()
            ));
        }
    }
    if table.has_rows() || !context.is_table() {
        context.print(table)?;
    }
    notes.iter().try_for_each(|note| context.say(note))?;
    context.finish(&cluster)
}

fn add_rows(table: &mut Table, selected: &Selected, gpu: &Device, each: bool) {
    let essence = |link: &Link| Link {
        index: 0,
        far_link: None,
        far_switch: None,
        ..link.clone()
    };
    let mut sets: Vec<(&Link, Vec<u32>)> = Vec::new();
    for link in &gpu.links {
        match sets
            .iter_mut()
            .find(|(first, _)| !each && essence(first) == essence(link))
        {
            Some((_, indexes)) => indexes.push(link.index),
            None => sets.push((link, vec![link.index])),
        }
    }
    for (link, indexes) in sets {
        let state = units::link_state(link.state());
        let count = format!("{}{}", indexes.len(), if link.uncounted { "+" } else { "" });
        table.add(cells![
            selected.entry.name(),
            gpu.index,
            &gpu.uuid,
            IdSet::from_iter(indexes).to_string(),
            count,
            word(link.kind()),
            version_name(link.version()),
            link.raw_version,
            state,
            far_end(link, &selected.node, each),
            link.far_link,
            units::rate(link.nominal_bytes_per_second),
            units::rate(link.signalling_bytes_per_second),
        ]);
    }
}
