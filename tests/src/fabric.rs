//! Made-up InfiniBand fabrics, as `ibnetdiscover` prints them.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::RangeInclusive;

/// Devices are known by their descriptions.
#[derive(Default)]
pub struct Fabric {
    devices: Vec<Device>,
    switches: HashMap<String, usize>,
}

struct Device {
    is_switch: bool,
    description: String,
    /// The far end of the cable in each port, from port 1 on.
    ports: Vec<End>,
}

#[derive(Clone, Copy)]
struct End {
    device: usize,
    port: usize,
}

/// The shape of a rail-optimised fabric. A unit is the nodes that share their leaf switches.
pub struct RailPlan {
    pub pods: usize,
    pub units_per_pod: usize,
    pub nodes_per_unit: usize,
    pub rails: usize,
    pub spines_per_pod: usize,
}

impl RailPlan {
    /// The nodes count from `hgx-h100-1`. Their switches have names such as `u1-rail0`, `p1-spine1`
    /// and `core1`.
    pub fn build(&self) -> Fabric {
        let mut fabric = Fabric::default();
        for unit in 1..=self.pods * self.units_per_pod {
            let pod = unit.div_ceil(self.units_per_pod);
            let leaves: Vec<String> = (0..self.rails)
                .map(|rail| format!("u{unit}-rail{rail}"))
                .collect();
            let last = unit * self.nodes_per_unit;
            fabric.add_nodes(last + 1 - self.nodes_per_unit..=last, &leaves);
            for leaf in &leaves {
                for spine in 1..=self.spines_per_pod {
                    fabric.link(leaf, &format!("p{pod}-spine{spine}"));
                }
            }
        }
        if self.pods > 1 {
            for pod in 1..=self.pods {
                for spine in 1..=self.spines_per_pod {
                    fabric.link(&format!("p{pod}-spine{spine}"), &format!("core{spine}"));
                }
            }
        }
        fabric
    }
}

impl Fabric {
    /// Each node gets `mlx5_0` on the first leaf, `mlx5_1` on the second, and so on.
    pub fn add_nodes(&mut self, numbers: RangeInclusive<usize>, leaves: &[impl AsRef<str>]) {
        for number in numbers {
            for (nic, leaf) in leaves.iter().enumerate() {
                self.plug(&format!("hgx-h100-{number} mlx5_{nic}"), leaf.as_ref());
            }
        }
    }

    /// Adds an adapter of one port, and gives its GUID.
    pub fn plug(&mut self, description: &str, switch: &str) -> usize {
        let switch = self.switch(switch);
        let adapter = self.add(false, description);
        self.connect(switch, adapter);
        guid(adapter)
    }

    pub fn link(&mut self, one: &str, other: &str) {
        let one = self.switch(one);
        let other = self.switch(other);
        self.connect(one, other);
    }

    fn switch(&mut self, name: &str) -> usize {
        if !self.switches.contains_key(name) {
            let position = self.add(true, &format!("MF0;{name}:MQM9700/U1"));
            self.switches.insert(name.into(), position);
        }
        self.switches[name]
    }

    fn add(&mut self, is_switch: bool, description: &str) -> usize {
        self.devices.push(Device {
            is_switch,
            description: description.into(),
            ports: Vec::new(),
        });
        self.devices.len() - 1
    }

    fn connect(&mut self, one: usize, other: usize) {
        let near = self.next_port(one);
        let far = self.next_port(other);
        self.devices[one].ports.push(far);
        self.devices[other].ports.push(near);
    }

    fn next_port(&self, device: usize) -> End {
        let port = self.devices[device].ports.len() + 1;
        End { device, port }
    }

    /// The default form.
    pub fn records(&self) -> String {
        let mut text = String::from("#\n# Topology file: generated on a day\n#\n");
        let mut switches_first: Vec<usize> = (0..self.devices.len()).collect();
        switches_first.sort_by_key(|position| !self.devices[*position].is_switch);
        for position in switches_first {
            let device = &self.devices[position];
            let kind = if device.is_switch { "Switch" } else { "Ca" };
            let id = self.id(position);
            let ports = device.ports.len();
            let description = &device.description;
            text += "\nvendid=0x2c9\ndevid=0x1021\n";
            writeln!(text, "sysimgguid={:#x}", guid(position)).unwrap();
            writeln!(text, "{kind}\t{ports} \"{id}\"\t\t# \"{description}\"").unwrap();
            for (port, far) in (1..).zip(&device.ports) {
                let id = self.id(far.device);
                let description = &self.devices[far.device].description;
                let far_port = far.port;
                let comment = format!("\"{description}\" lid 7 4xNDR");
                writeln!(text, "[{port}]\t\"{id}\"[{far_port}]\t\t# {comment}").unwrap();
            }
        }
        text
    }

    fn id(&self, device: usize) -> String {
        let letter = if self.devices[device].is_switch {
            'S'
        } else {
            'H'
        };
        format!("{letter}-{:016x}", guid(device))
    }

    /// The form of `--ports`.
    pub fn port_rows(&self) -> String {
        let mut text = String::new();
        for (position, device) in self.devices.iter().enumerate() {
            for (port, far) in (1..).zip(&device.ports) {
                let near = End {
                    device: position,
                    port,
                };
                writeln!(
                    text,
                    "{} 4x NDR - {} ( '{}' - '{}' )",
                    self.columns(near),
                    self.columns(*far),
                    device.description,
                    self.devices[far.device].description
                )
                .unwrap();
            }
        }
        text
    }

    fn columns(&self, end: End) -> String {
        let kind = if self.devices[end.device].is_switch {
            "SW"
        } else {
            "CA"
        };
        format!("{kind}     7 {:2} {:#018x}", end.port, guid(end.device))
    }
}

fn guid(device: usize) -> usize {
    0x1000 + device
}
