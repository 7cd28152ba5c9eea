//! Links from a matrix of `NV<n>` cells. Between all of eight GPUs, `NV12` means 12 links each to a
//! switch, not 84 direct ones, and the matrix does not say which it is.

use gputopo_proto::v1::{FarEnd, Link, LinkKind, LinkState};

use super::smi_matrix::Cell;

/// The link counts of GPUs that come on switches: DGX-2, A800 and H800, A100, H100 and B200, Rubin.
const SWITCHED_COUNTS: [usize; 5] = [6, 8, 12, 18, 36];

/// Each GPU's links, and words on what was inferred.
pub(super) fn infer(matrix: &[&[Cell]]) -> (Vec<Vec<Link>>, &'static str) {
    let gpus = 0..matrix.len();
    let reported = |a: usize, b: usize| {
        if let Cell::Nvlinks(count) = matrix[a][b] {
            count
        } else {
            0
        }
    };
    let between = |a, b| reported(a, b).min(reported(b, a));
    // Through a switch a pair has the lesser of its two counts, so a GPU's best pair shows its own.
    let own: Vec<usize> = gpus
        .clone()
        .map(|a| gpus.clone().map(|b| between(a, b)).max().unwrap_or(0))
        .collect();
    let linked = own.iter().filter(|count| **count > 0).count();
    let fits_a_switch = gpus
        .clone()
        .all(|a| (0..a).all(|b| between(a, b) == own[a].min(own[b])));
    let most = own.iter().copied().max().unwrap_or(0);
    let is_switched =
        fits_a_switch && (linked > 4 || (linked > 2 && SWITCHED_COUNTS.contains(&most)));

    let links_of = |gpu: usize| {
        let far_gpus: Vec<Option<u32>> = match is_switched {
            true => vec![None; own[gpu]],
            false => gpus
                .clone()
                .flat_map(|peer| std::iter::repeat_n(Some(peer as u32), reported(gpu, peer)))
                .collect(),
        };
        let link = |(far_gpu, index): (Option<u32>, u32)| Link {
            index,
            kind: LinkKind::Nvlink.into(),
            state: LinkState::Up.into(),
            far_end: far_gpu.map_or(FarEnd::Switch, |_| FarEnd::Gpu).into(),
            far_gpu,
            ..Link::default()
        };
        far_gpus.into_iter().zip(0..).map(link).collect()
    };
    let inference = match is_switched {
        _ if linked == 0 => "",
        true if (linked - 1) * most <= 18 => {
            "; NVLinks may be switched or direct, and are taken as switched, which is the lower figure"
        }
        true => "; NVLinks inferred to be switched",
        false => "; NVLinks inferred to be direct",
    };
    (gpus.clone().map(links_of).collect(), inference)
}
