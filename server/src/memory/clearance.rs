//! An operator's word that a fault is over.

use serde::{Deserialize, Serialize};

/// One run of `topod clear`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clearance {
    pub time_unix_ms: u64,
    /// Empty when unknown.
    pub boot_id: String,
    /// If not, the request has waited, and the errors that came meanwhile are no part of it.
    pub agent_was_running: bool,
    pub user: String,
    pub reason: String,
    /// `None` for the whole node.
    pub pci_address: Option<String>,
}

impl Clearance {
    pub fn covers(&self, pci_address: &str) -> bool {
        self.pci_address
            .as_ref()
            .is_none_or(|own| own == pci_address)
    }
}
