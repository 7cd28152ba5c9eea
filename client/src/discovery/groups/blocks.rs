//! The larger blocks that Slurm makes of neighbours in its file.

use super::group::{Group, Kind};
use super::names::UniqueNames;
use crate::input::{InputError, invalid};

/// Slurm doubles its base size at most 15 times.
const MAX_BLOCKS_IN_ONE: usize = 1 << 15;

/// Base blocks that follow each other, and the group that holds them all.
struct Run<'a> {
    first: &'a str,
    last: &'a str,
    group: String,
}

/// The blocks of every size but the first. `sizes` rise.
pub(super) fn aggregates(groups: &[Group], sizes: &[usize]) -> Result<Vec<Group>, InputError> {
    check_sizes(sizes)?;
    let mut names = UniqueNames::besides(groups);
    let blocks = groups.iter().filter(|group| group.kind == Kind::Block);
    let mut runs: Vec<Run> = blocks
        .map(|block| Run {
            first: &block.name,
            last: &block.name,
            group: block.name.clone(),
        })
        .collect();
    let mut aggregates = Vec::new();
    for pair in sizes.windows(2) {
        let mut longer_runs = Vec::new();
        for parts in runs.chunks(pair[1] / pair[0]) {
            let first = parts[0].first;
            let last = parts[parts.len() - 1].last;
            let mut group = parts[0].group.clone();
            if parts.len() > 1 {
                group = names.claim(&format!("{first}-to-{last}"));
                aggregates.push(Group {
                    name: group.clone(),
                    kind: Kind::Block,
                    children: parts.iter().map(|part| part.group.clone()).collect(),
                    ..Group::default()
                });
            }
            longer_runs.push(Run { first, last, group });
        }
        runs = longer_runs;
    }
    Ok(aggregates)
}

fn check_sizes(sizes: &[usize]) -> Result<(), InputError> {
    let Some(&base) = sizes.first() else {
        return Ok(());
    };
    if base == 0 {
        return invalid!("a block size cannot be 0");
    }
    for size in sizes {
        let blocks = size / base;
        if size % base != 0 || !blocks.is_power_of_two() || blocks > MAX_BLOCKS_IN_ONE {
            return invalid!(
                "the block size {size} is not {base} times a power of two up to {MAX_BLOCKS_IN_ONE}"
            );
        }
    }
    Ok(())
}
