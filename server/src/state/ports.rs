//! Which NIC ports have been active. That tells a port that has failed from a spare one.

use std::collections::BTreeMap;

use gputopo_proto::v1::Nic;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PortName {
    nic: String,
    number: u32,
}

#[derive(Default)]
pub struct PortHistory {
    /// It holds every port that has been active, even one whose rate was unknown.
    last_bytes_per_second: BTreeMap<PortName, Option<u64>>,
}

impl PortHistory {
    /// Notes the ports that are active now, and marks the others that once were.
    pub fn apply(&mut self, nics: &mut [Nic]) {
        for nic in nics {
            for port in &mut nic.ports {
                let name = PortName {
                    nic: nic.name.clone(),
                    number: port.number,
                };
                if port.was_active {
                    self.last_bytes_per_second
                        .insert(name, port.bytes_per_second);
                } else if let Some(last_rate) = self.last_bytes_per_second.get(&name) {
                    port.was_active = true;
                    port.last_bytes_per_second = *last_rate;
                }
            }
        }
    }
}
