//! Lists of GPUs as people and scripts write them: `NODE:0,3`, `NODE`, `n[1-4]:0-3`, or `@FILE`.

use std::path::Path;

use gputopo_proto::v1::NodeGpus;

use crate::hosts::{MAX_NODES, expand};
use crate::input::{MIB, content_lines, excerpt, invalid, read_text};
use crate::{Cluster, GpuSelector, InputError};

/// Needs the cluster, because a node's name can hold colons too.
pub fn parse(argument: &str, cluster: &Cluster) -> Result<Vec<NodeGpus>, InputError> {
    let mut list = Vec::new();
    let Some(path) = argument.strip_prefix('@').map(Path::new) else {
        return add_line(argument, cluster, &mut list).map(|()| list);
    };
    let text = read_text(path, |_| 64 * MIB).map_err(|error| error.at(path.display()))?;
    for (number, line) in content_lines(&text) {
        add_line(line, cluster, &mut list)
            .map_err(|error| error.at_line(number).at(path.display()))?;
    }
    Ok(list)
}

fn add_line(line: &str, cluster: &Cluster, list: &mut Vec<NodeGpus>) -> Result<(), InputError> {
    let tidy =
        |line: &str, mark: &str| line.split(mark).map(str::trim).collect::<Vec<_>>().join(mark);
    for item in tidy(&tidy(line, ":"), ",").split([' ', '\t', ';']).filter(|item| !item.is_empty())
    {
        let splits: Vec<_> = item
            .match_indices(':')
            .take(16)
            .map(|(colon, _)| (&item[..colon], Some(&item[colon + 1..])))
            .chain([(item, None)])
            .collect();
        let known = |(nodes, gpus): (&str, _)| {
            let names = if cluster.get(nodes).is_some() {
                vec![nodes.to_owned()]
            } else {
                expand(nodes).ok()?
            };
            (!names.is_empty() && names.iter().all(|name| cluster.get(name).is_some()))
                .then_some((names, gpus))
        };
        let Some((nodes, gpus)) = splits.into_iter().rev().find_map(known) else {
            return invalid!(
                "{} does not start with a node of this cluster; write NODE or NODE:0,3",
                excerpt(item)
            );
        };
        let outside_brackets: String = item.split(['[', ']']).step_by(2).collect();
        if gpus.is_some()
            && nodes.len() > 1
            && outside_brackets.split(':').next().is_some_and(|nodes| nodes.contains(','))
        {
            return invalid!(
                "{} may or may not give all of its first node; put a space between nodes",
                excerpt(item)
            );
        }
        let mut names = Vec::new();
        for name in gpus.iter().flat_map(|gpus| gpus.split(',')).filter(|name| !name.is_empty()) {
            // What is no selector may be a partition, such as 2.1. The placer knows.
            names
                .extend(GpuSelector::parse_list(name).map_or(vec![name.into()], |all| {
                    all.iter().map(ToString::to_string).collect()
                }));
        }
        if names.len() > 4096 || list.len() + nodes.len() > 16 * MAX_NODES {
            return invalid!(
                "more than the limit of 4096 GPUs in one entry, or {} entries",
                16 * MAX_NODES
            );
        }
        // `NODE:` is what a script writes for a node with nothing busy.
        if gpus.is_none() || !names.is_empty() {
            list.extend(nodes.into_iter().map(|node| NodeGpus {
                node,
                names: names.clone(),
                indexes: Vec::new(),
            }));
        }
    }
    Ok(())
}
