//! What the matrix says of one pair of devices.

use gputopo_proto::v1::PathClass;
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    /// This many NVLinks join the pair. The cell then hides its path over PCIe.
    Nvlinks(usize),
    Pcie(PathClass),
}

impl Cell {
    /// The `X` where a device meets itself.
    pub const ITSELF: Self = Self::Pcie(PathClass::SameDevice);

    pub fn parse(word: &str) -> Option<Self> {
        match word {
            "X" => Some(Self::ITSELF),
            "PIX" => Some(Self::Pcie(PathClass::Pix)),
            "PXB" => Some(Self::Pcie(PathClass::Pxb)),
            "PHB" => Some(Self::Pcie(PathClass::Phb)),
            "NODE" => Some(Self::Pcie(PathClass::Node)),
            "SYS" => Some(Self::Pcie(PathClass::Sys)),
            "SOC" => Some(Self::Pcie(PathClass::Soc)),
            _ => {
                let count = word.strip_prefix("NV")?.parse().ok()?;
                let is_possible = (1..=MAX_LINKS_PER_GPU).contains(&count);
                is_possible.then_some(Self::Nvlinks(count))
            }
        }
    }

    pub fn nvlinks(self) -> usize {
        match self {
            Self::Nvlinks(count) => count,
            Self::Pcie(_) => 0,
        }
    }

    pub fn pcie_class(self) -> PathClass {
        match self {
            Self::Nvlinks(_) => PathClass::Unspecified,
            Self::Pcie(class) => class,
        }
    }
}
