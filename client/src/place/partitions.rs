//! MIG slices and AMD partitions: packed onto the fewest GPUs of one node, so that whole GPUs stay
//! free, and then onto the best-linked ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Selection;
use super::job::Job;
use super::one_node::quality;
use crate::view::cluster::{bit_set, bits};

/// One node's free partitions of one class and profile, as bits for each GPU.
type Stock = [u64; 64];

/// Calls `visit` with each node's position and stock.
pub(super) fn for_each_stock(job: &Job, mut visit: impl FnMut(usize, &Stock)) {
    let request = job.request;
    for holdings in job.placer.holdings.chunk_by(|a, b| a.node == b.node) {
        let (position, mut stocks) = (
            holdings[0].node as usize,
            BTreeMap::<(usize, &str), Stock>::new(),
        );
        let partitioned = holdings.iter().filter_map(|holding| {
            job.suitable(holding)
                .map(|(class, gpus)| (class, gpus & holding.partitioned))
        });
        for (class, gpu) in
            partitioned.flat_map(|(class, gpus)| bits(gpus).map(move |gpu| (class, gpu)))
        {
            let held = job.busy.held_partitions(position, gpu);
            for (rank, partition) in job.placer.offer(position).partitions[gpu]
                .iter()
                .enumerate()
                .filter(|(rank, _)| held >> rank & 1 == 0)
            {
                let has_profile = request.partition_profile.is_empty()
                    || request.partition_profile == partition.profile;
                if has_profile && partition.memory_bytes() >= request.min_memory_bytes {
                    stocks.entry((class, &partition.profile)).or_insert([0; 64])[gpu] |= 1 << rank;
                }
            }
        }
        stocks.values().for_each(|stock| visit(position, stock));
    }
}

pub(super) fn best(job: &Job, count: u32) -> Option<Selection> {
    let mut best = None;
    for_each_stock(job, |position, stock| {
        let free_on = |gpu: usize| stock[gpu].count_ones();
        let with_stock = bit_set((0..64).filter(|gpu| stock[*gpu as usize] != 0));
        let mut fullest_first: Vec<usize> = bits(with_stock).collect();
        fullest_first.sort_by_key(|gpu| Reverse(free_on(*gpu)));
        let total = |gpus: usize| {
            fullest_first[..gpus]
                .iter()
                .map(|gpu| free_on(*gpu))
                .sum::<u32>()
        };
        let Some(gpus) = (1..=fullest_first.len()).find(|gpus| total(*gpus) >= count) else {
            return;
        };
        if best.as_ref().is_some_and(
            |((Reverse(fewest), ..), _): &((Reverse<usize>, _, _, _), _)| *fewest < gpus,
        ) {
            return;
        }

        let (shape, in_set) = (job.placer.shape(position), |set| {
            bits(set).map(free_on).sum::<u32>()
        });
        let Some(found) = job.search(shape, with_stock, 0, gpus as u32, |set| {
            in_set(set) >= count
        }) else {
            return;
        };
        // Among sets that are as good, the one that leaves the fewest partitions over.
        let tighter = |most| {
            job.search(shape, with_stock, 0, gpus as u32, |set| {
                (count..most).contains(&in_set(set))
            })
            .filter(|other| quality(shape, *other) == quality(shape, found))
        };
        let set = std::iter::successors(Some(found), |found| tighter(in_set(found.set)))
            .last()
            .unwrap_or(found)
            .set;

        let rank = (
            Reverse(gpus),
            quality(shape, found),
            Reverse(in_set(set)),
            Reverse((total(fullest_first.len()), position)),
        );
        if best.as_ref().is_none_or(|(best, _)| rank > *best) {
            let (mut missing, mut taken) = (count as usize, [0; 64]);
            // The fullest GPU gives last, so that what is left over is in one place.
            for gpu in fullest_first
                .iter()
                .rev()
                .filter(|gpu| set >> **gpu & 1 == 1)
            {
                taken[*gpu] = bit_set(
                    bits(stock[*gpu])
                        .take(missing)
                        .map(|partition| partition as u32),
                );
                missing -= taken[*gpu].count_ones() as usize;
            }
            best = Some((
                rank,
                Selection {
                    nodes: vec![(position, set)],
                    partitions: bits(set).map(|gpu| taken[gpu]).collect(),
                    is_approximate: false,
                },
            ));
        }
    });
    best.map(|(_, choice)| choice)
}
