//! Link health: which links work, which are slow, and which inactive ones are unused by design.

mod links;
mod model;
mod slow;
mod unused;

pub use links::{far_gpu, has_mig_on, is_up, links_fitted, links_up, was_up};
pub use model::{Wiring, wiring};
pub use slow::{SlowLink, limit_slow_links, slow_link};
pub use unused::{mark_unfitted_links, unused_links};

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{Device, FarEnd, Link, LinkKind, LinkState};

    use super::*;

    fn gpu(model: &str, up: u32, total: u32, far_end: FarEnd) -> Device {
        let link = |index| Link {
            index,
            kind: LinkKind::Nvlink.into(),
            state: if index < up {
                LinkState::Up
            } else {
                LinkState::Down
            }
            .into(),
            far_end: if index < up {
                far_end
            } else {
                FarEnd::Unspecified
            }
            .into(),
            ..Link::default()
        };
        Device {
            model: model.into(),
            links: (0..total).map(link).collect(),
            ..Device::default()
        }
    }

    /// The first GPU's links that count as down.
    fn down_among(devices: &mut [Device]) -> usize {
        devices
            .iter_mut()
            .zip(0..)
            .for_each(|(gpu, index)| gpu.index = index);
        mark_unfitted_links(devices);
        links_fitted(&devices[0]) - links_up(&devices[0])
    }

    fn down(device: Device) -> usize {
        down_among(&mut [device, Device::default()])
    }

    #[test]
    fn a_lone_module_needs_no_links_unless_some_are_up() {
        assert_eq!(
            down_among(&mut [gpu("NVIDIA H100 80GB HBM3", 0, 18, FarEnd::Switch)]),
            0
        );
        assert_eq!(
            down_among(&mut [gpu("NVIDIA GH200 480GB", 0, 18, FarEnd::Switch)]),
            0
        );
        assert_eq!(
            down_among(&mut [gpu("NVIDIA H100 80GB HBM3", 17, 18, FarEnd::Switch)]),
            1
        );
    }

    #[test]
    fn mig_on_one_gpu_does_not_excuse_a_board_with_no_links() {
        let mut board = vec![gpu("NVIDIA H100 80GB HBM3", 0, 18, FarEnd::Switch); 7];
        board.push(Device {
            partition_mode: "MIG".into(),
            ..Device::default()
        });
        assert_eq!(down_among(&mut board), 18);
    }

    #[test]
    fn half_a_turing_bridge_is_down() {
        let card = gpu("NVIDIA TITAN RTX", 1, 2, FarEnd::Gpu);
        assert_eq!(
            down(Device {
                architecture: "turing".into(),
                ..card
            }),
            1
        );
    }

    #[test]
    fn mig_explains_only_as_many_links_as_lead_to_one_peer() {
        for (up, expected) in [(12, 0), (11, 7)] {
            let mut meshed = gpu("NVIDIA H100 80GB HBM3", up, 18, FarEnd::Gpu);
            meshed.links[..up as usize]
                .iter_mut()
                .for_each(|link| link.far_gpu = Some(1 + link.index / 6));
            let sliced = Device {
                partition_mode: "MIG".into(),
                ..Device::default()
            };
            assert_eq!(
                down_among(&mut [meshed, Device::default(), Device::default(), sliced]),
                expected
            );
        }
    }

    #[test]
    fn unused_links_are_not_faults() {
        assert_eq!(down(gpu("NVIDIA RTX A6000", 0, 4, FarEnd::Gpu)), 0);
        assert_eq!(down(gpu("NVIDIA H100 PCIe", 12, 18, FarEnd::Gpu)), 0);
        assert_eq!(down(gpu("NVIDIA H800", 8, 18, FarEnd::Switch)), 0);
    }

    #[test]
    fn missing_links_are_down() {
        assert_eq!(
            down(gpu("NVIDIA H100 80GB HBM3", 17, 18, FarEnd::Switch)),
            1
        );
        assert_eq!(down(gpu("NVIDIA B200", 0, 18, FarEnd::Switch)), 18);
        assert_eq!(down(gpu("NVIDIA RTX A6000", 3, 4, FarEnd::Gpu)), 1);
    }

    #[test]
    fn a_bridge_that_was_up_is_down_and_not_unfitted() {
        let mut card = gpu("NVIDIA H100 PCIe", 12, 18, FarEnd::Gpu);
        card.links[..4]
            .iter_mut()
            .for_each(|link| link.set_state(LinkState::Down));
        assert_eq!(down(card), 4);
    }
}
