//! `topoctl diff`.

use std::path::PathBuf;

use super::prelude::*;
use crate::analysis::diff;
use crate::cli::context::{read_files, select};

#[derive(clap::Args)]
pub struct Args {
    /// The earlier snapshot, or any file that --from reads
    before: PathBuf,
    /// The later one [default: the nodes of --nodes or --from]
    after: Option<PathBuf>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let before = read_files(&[args.before])?;
    context.common.from.extend(args.after);
    let after = context.load().await?;
    let mut changes = diff::between(&before, &after);
    // Only a whole snapshot can show that a node is gone.
    let mut not_asked = Vec::new();
    if context.common.from.is_empty() || context.common.nodes_were_typed {
        not_asked.extend(changes.extract_if(.., |change| after.get(&change.node).is_none()));
    }
    let not_asked =
        crate::discovery::hosts::compress(not_asked.iter().map(|change| change.node.as_str()));
    if !context.selectors.is_empty() {
        let bits = |name: &str| {
            after
                .get(name)
                .and_then(|entry| select(&context.selectors, entry))
                .map_or(0, |selected| selected.bits)
        };
        changes.retain(|change| {
            change
                .gpu
                .is_none_or(|gpu| bits(&change.node) >> gpu & 1 == 1)
        });
    }
    let unanswered = |cluster: &Cluster| {
        cluster
            .entries()
            .iter()
            .filter(|entry| entry.agent().is_none() && after.get(entry.name()).is_some())
            .map(|entry| entry.name().to_owned())
            .collect::<Vec<_>>()
    };
    let not_compared = [unanswered(&before), unanswered(&after)].concat();
    let list = crate::discovery::hosts::compress(not_compared.iter().map(String::as_str));
    if context.format == Format::Json {
        json::print(
            context,
            &json!({ "changes": changes, "notCompared": list, "notAsked": not_asked }),
        )?;
    } else {
        let mut table = context
            .table(&["NODE|node", "SUBJECT|subject", "CHANGE|change", "worse"])?
            .without_headings();
        for change in &changes {
            let text = Cell::from(&change.change);
            table.add(cells![
                &change.node,
                &change.subject,
                if change.is_worse {
                    text.graded(Some(Severity::Fail))
                } else {
                    text
                },
                change.is_worse
            ]);
        }
        context.print(table)?;
        if changes.is_empty() {
            context.say("no hardware changes")?;
        }
        if !not_asked.is_empty() {
            context.say(&format!("not asked: {not_asked}"))?;
        }
        if !list.is_empty() {
            context.say(&format!("not compared, for lack of an answer: {list}"))?;
        }
    }
    let status = context.finish(&after)?;
    Ok(if list.is_empty() {
        status
    } else {
        exit::COULD_NOT_TELL
    })
}
