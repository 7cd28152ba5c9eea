//! What the state knows of a GPU beyond what it serves, for the memory to weigh.

use super::counters::DriverTotals;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Insight {
    pub totals: DriverTotals,
    /// The kernel's count since the boot. `None` where it keeps none.
    pub fatal_pcie_errors: Option<u64>,
    /// Whether its clocks have been watched for long enough to know of any slowdown.
    pub slowdowns_are_known: bool,
    pub is_cool_under_load: bool,
    /// Whether its PCIe link has been seen under load.
    pub has_been_busy: bool,
}
