//! Links that have trained narrow or slow.

use gputopo_proto::v1::Device;

use super::links::is_up;

/// The signalling rate of a link, beside that of most links on its model's GPUs.
pub struct SlowLink {
    pub bytes_per_second: u64,
    pub usual_bytes_per_second: u64,
}

/// A GPU's slowest link, if its rate is well below what the node's GPUs of that model have.
pub fn slow_link(devices: &[Device], gpu: &Device) -> Option<SlowLink> {
    let working = gpu.links.iter().filter(|link| is_up(link));
    let slowest = working
        .filter_map(|link| link.signalling_bytes_per_second)
        .min()?;
    // On most nodes no link is much faster, and the median is then not worth finding.
    let mut all_rates = devices.iter().flat_map(signalling_rates);
    if !all_rates.any(|rate| is_well_below(slowest, rate)) {
        return None;
    }
    let usual = median_link_rate(devices, &gpu.model)?;
    is_well_below(slowest, usual).then_some(SlowLink {
        bytes_per_second: slowest,
        usual_bytes_per_second: usual,
    })
}

/// Lowers the nominal rates of a GPU with a slow link, because no link carries more than it
/// signals.
pub fn limit_slow_links(devices: &mut [Device]) {
    for index in 0..devices.len() {
        if slow_link(devices, &devices[index]).is_none() {
            continue;
        }
        for link in &mut devices[index].links {
            if let Some(nominal) = link.nominal_bytes_per_second
                && let Some(signalling) = link.signalling_bytes_per_second
            {
                link.nominal_bytes_per_second = Some(nominal.min(signalling));
            }
        }
    }
}

/// Drivers round the same rate in different ways, so a tenth less is not yet slow.
fn is_well_below(rate: u64, other: u64) -> bool {
    rate < other / 10 * 9
}

fn signalling_rates(gpu: &Device) -> impl Iterator<Item = u64> {
    gpu.links
        .iter()
        .filter_map(|link| link.signalling_bytes_per_second)
}

fn median_link_rate(devices: &[Device], model: &str) -> Option<u64> {
    let of_model = devices.iter().filter(|gpu| gpu.model == model);
    let mut rates: Vec<u64> = of_model.flat_map(signalling_rates).collect();
    if rates.is_empty() {
        return None;
    }
    let middle = rates.len() / 2;
    let (_, median, _) = rates.select_nth_unstable(middle);
    Some(*median)
}
