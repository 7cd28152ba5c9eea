//! The errors that NICs and the PCIe bus count, as rises since the last reading.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Event, Nic, Subject, SubjectKind};

use super::counters::NewErrors;
use super::errors::{ErrorHistory, ErrorSeries};
use crate::sources::protocol::{CounterReport, PcieErrors, PortCounters};

#[derive(Default)]
pub struct HostCounters {
    last: CounterReport,
    /// By the NIC's name.
    nic_errors: BTreeMap<String, ErrorHistory>,
}

/// New errors on the way to one PCI device.
pub struct NewPcieErrors {
    pub pci_address: String,
    pub errors: NewErrors,
}

/// A count that has fallen was reset, and what happened across that is unknown.
fn rise(before: Option<u64>, now: Option<u64>) -> u64 {
    before
        .zip(now)
        .map_or(0, |(before, now)| now.saturating_sub(before))
}

fn port_rises(before: &PortCounters, now: &PortCounters) -> [NewErrors; 3] {
    let link = now.port;
    // One damaged symbol can raise all three.
    let damaged = rise(before.symbol_errors, now.symbol_errors)
        .max(rise(before.receive_errors, now.receive_errors))
        .max(rise(before.integrity_errors, now.integrity_errors));
    [
        NewErrors {
            series: ErrorSeries::LinkDropped { link },
            count: rise(before.link_drops, now.link_drops),
        },
        NewErrors {
            series: ErrorSeries::LinkRecovery { link },
            count: rise(before.link_recoveries, now.link_recoveries),
        },
        NewErrors {
            series: ErrorSeries::LinkCorruption { link },
            count: damaged,
        },
    ]
}

fn pcie_rises(before: &PcieErrors, now: &PcieErrors) -> [NewErrors; 3] {
    [
        NewErrors {
            series: ErrorSeries::PcieCorrected,
            count: now.corrected.saturating_sub(before.corrected),
        },
        NewErrors {
            series: ErrorSeries::PcieNonfatal,
            count: now.nonfatal.saturating_sub(before.nonfatal),
        },
        NewErrors {
            series: ErrorSeries::PcieFatal,
            count: now.fatal.saturating_sub(before.fatal),
        },
    ]
}

impl HostCounters {
    pub fn last(&self) -> &CounterReport {
        &self.last
    }

    pub fn pcie_errors_of(&self, pci_address: &str) -> Option<&PcieErrors> {
        let mut devices = self.last.pcie.iter();
        devices.find(|device| device.pci_address == pci_address)
    }

    /// Notes the NICs' new errors, and gives those of the other devices.
    pub fn absorb(
        &mut self,
        report: CounterReport,
        nics: &[Nic],
        now_ms: u64,
    ) -> Vec<NewPcieErrors> {
        let before = std::mem::replace(&mut self.last, report.clone());
        for port in &report.ports {
            let mut earlier = before.ports.iter();
            if let Some(earlier) = earlier.find(|old| old.nic == port.nic && old.port == port.port)
            {
                for errors in port_rises(earlier, port) {
                    self.record(&port.nic, errors, now_ms);
                }
            }
        }
        let mut of_others = Vec::new();
        for device in &report.pcie {
            let address = &device.pci_address;
            let earlier = before.pcie.iter().find(|old| old.pci_address == *address);
            let rises = earlier
                .into_iter()
                .flat_map(|earlier| pcie_rises(earlier, device));
            for errors in rises.filter(|errors| errors.count > 0) {
                match nics.iter().find(|nic| nic.pci_address == *address) {
                    Some(nic) => self.record(&nic.name, errors, now_ms),
                    None => of_others.push(NewPcieErrors {
                        pci_address: address.clone(),
                        errors,
                    }),
                }
            }
        }
        of_others
    }

    fn record(&mut self, nic: &str, errors: NewErrors, now_ms: u64) {
        if errors.count > 0 {
            let history = self.nic_errors.entry(nic.into()).or_default();
            history.record(errors.series, errors.count, now_ms);
        }
    }

    pub fn forget_errors(&mut self) {
        self.nic_errors.clear();
    }

    /// Gives each NIC its recent errors, and returns the events that are due.
    pub fn add_to(&mut self, nics: &mut [Nic], now_ms: u64) -> Vec<Event> {
        let mut events = Vec::new();
        self.nic_errors.retain(|name, history| {
            let Some(nic) = nics.iter_mut().find(|nic| nic.name == *name) else {
                return false;
            };
            let unnamed = history.take_events(now_ms);
            events.extend(unnamed.into_iter().map(|event| about_nic(name, event)));
            nic.recent_errors = history.recent(now_ms);
            !nic.recent_errors.is_empty()
        });
        events
    }
}

/// A NIC's errors are counted with the port in the place of a GPU's link.
fn about_nic(name: &str, event: Event) -> Event {
    let subject = Subject {
        kind: SubjectKind::NicPort.into(),
        nic: name.into(),
        port: event.link,
        links: Vec::new(),
    };
    Event {
        message: format!("{name} {}", event.message),
        subject: Some(subject),
        link: None,
        ..event
    }
}
