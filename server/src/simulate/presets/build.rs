//! Builds a node from a preset's figures. The same preset and rank always give the same node.

use crate::sources::nvidia::gpc::mask::gpcs_from_tpc_owners;
use fastrand::Rng;
use gputopo_proto::v1::*;
use gputopo_shared::topology::{interconnect, nvlink};

use super::Preset;
use super::specs::{Chip, Spec, Wiring};

const NODES_PER_RACK: u32 = 18;

fn address(domain: u32, bus: u32) -> String {
    format!("{domain:04x}:{bus:02x}:00.0")
}

fn random_uuid(random: &mut Rng) -> String {
    uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes())
        .as_uuid()
        .to_string()
}

impl Preset {
    fn random(self, purpose: u64, number: u32) -> Rng {
        Rng::with_seed((self as u64) << 48 | purpose << 32 | u64::from(number))
    }

    /// Its derived fields are still to be filled.
    pub fn node(self, rank: u32) -> Node {
        let spec = self.spec();
        let (mut random, rack_uuid) = (
            self.random(0, rank),
            random_uuid(&mut self.random(1, rank / NODES_PER_RACK)),
        );
        let hive_id = random.u64(1..);
        let gpu = |index| Device {
            links: spec.links(index),
            fabric: spec.fabric(index, rank % NODES_PER_RACK, &rack_uuid),
            rack_position: matches!(spec.wiring, Wiring::Rack).then(|| rack_position(rank)),
            ..spec.gpu(index, hive_id, &mut random)
        };
        let (cpus, cores) = spec.cpus;
        Node {
            devices: (0..spec.slots.len()).map(gpu).collect(),
            nics: (0..spec.slots.len() / spec.nics.0)
                .map(|number| spec.nic(number))
                .collect(),
            host: Some(Host {
                numa_nodes: cpus
                    .iter()
                    .zip(0..)
                    .map(|(cpus, id)| NumaNode {
                        id,
                        cpus: (*cpus).into(),
                    })
                    .collect(),
                sockets: cpus
                    .iter()
                    .map(|cpus| Socket {
                        cpus: (*cpus).into(),
                        cores,
                    })
                    .collect(),
                virtual_machine: None,
            }),
            sources: vec![Source {
                name: "simulation".into(),
                state: SourceState::Active.into(),
                detail: crate::simulate::choice_name(&self),
            }],
            ..Node::default()
        }
    }

    /// By GPU index: one reading in each of the seven categories.
    pub fn fabric_counters(self) -> Vec<Vec<FabricCounterSet>> {
        let readings = [
            ("IFOE_SDP_TX_PACK_WR_REQ", 4_183_220),
            ("SWITCH_RX_NONIFOE_PKTS", 912),
            ("CRYPTO_TX_CORE_INIT_DONE", 1),
            ("PFC_TX_PAUSE_PACKETS_SENT", 0),
            ("NETPORT_TX_TOTAL_BYTES", 17_134_469_120),
            ("IFOE_LOGICAL_LINK_STATUS", 1),
            ("NETPORT_LINK_STATUS", 1),
        ];
        let set = |((name, value), category): ((&str, u64), i32)| {
            let counters = vec![FabricCounter {
                id: (category as u64 - 1) << 24 | 1,
                name: name.into(),
                value,
            }];
            let instances = vec![FabricCounterInstance {
                name: "port0".into(),
                logical_index: 0,
                counters,
            }];
            FabricCounterSet {
                category,
                generation: 1,
                time_unix_ms: None,
                instances,
            }
        };
        match self.spec() {
            Spec {
                wiring: Wiring::Pod,
                slots,
                ..
            } => {
                vec![readings.into_iter().zip(1..).map(set).collect(); slots.len()]
            }
            _ => Vec::new(),
        }
    }
}

/// Nine switch trays sit between the eighth and the ninth compute tray.
fn rack_position(rank: u32) -> RackPosition {
    let tray = rank % NODES_PER_RACK;
    RackPosition {
        chassis_serial: format!("SIM{:010}", rank / NODES_PER_RACK + 1),
        slot: Some(tray + if tray < 8 { 1 } else { 10 }),
        tray: Some(tray),
        host: Some(1),
    }
}

impl Spec {
    fn socket_of(&self, gpu: usize) -> usize {
        gpu * 2 / self.slots.len()
    }

    /// The path of a GPU, or of the NIC beside it.
    fn pcie_path(&self, gpu: usize) -> PciePath {
        let (domain, bus) = self.slots[gpu - gpu % self.gpus_per_pcie_switch];
        let generation = Some(self.pcie_generation);
        let link = |width| {
            Some(PcieLink {
                generation,
                width: Some(width),
                max_generation: generation,
                max_width: Some(16),
                ..PcieLink::default()
            })
        };
        let uplink = link(if matches!(self.wiring, Wiring::Rack) {
            1
        } else {
            16
        });
        let switch = PcieSwitch {
            pci_address: address(domain, bus - 3),
            uplink,
            acs_redirect: Some(false),
            on_package: false,
        };
        PciePath {
            root_complex: format!("{domain:04x}:{:02x}", bus - 4),
            switches: vec![switch],
            link: link(16),
        }
    }

    fn gpu(&self, index: usize, hive_id: u64, random: &mut Rng) -> Device {
        let (number, socket, (domain, bus)) =
            (index as u32, self.socket_of(index), self.slots[index]);
        let common = Device {
            index: number,
            pci_address: address(domain, bus),
            model: self.model.into(),
            architecture: self.architecture.into(),
            status: DeviceStatus::Ok.into(),
            serial: random.u64(1_650_000_000_000..1_660_000_000_000).to_string(),
            pci_device_id: Some(self.pci_device_id),
            module_id: self.module_ids.get(index).copied(),
            memory_total_bytes: Some(self.memory_mib << 20),
            cpu_affinity: self.cpus.0[socket].into(),
            numa_affinity: socket.to_string(),
            pcie: Some(self.pcie_path(index)),
            ..Device::default()
        };
        let Chip::Nvidia { tpcs_in_gpcs, .. } = self.chip else {
            let shader_counts = ShaderCounts {
                xccs: Some(8),
                shader_engines: Some(32),
                compute_units: Some(304),
                compute_unit_slots: Some(320),
            };
            let hive_id = matches!(self.wiring, Wiring::Mesh(_)).then_some(hive_id);
            return Device {
                vendor: Vendor::Amd.into(),
                uuid: format!("GPU-{:016x}", random.u64(..)),
                driver_version: "6.12.12".into(),
                minor: Some(128 + 8 * number),
                partition_mode: "SPX".into(),
                amd: Some(AmdProperties {
                    hive_id,
                    memory_partition_mode: "NPS1".into(),
                    kfd_node: Some(number + 2),
                    rocr_ordinal: Some(number),
                    ..AmdProperties::default()
                }),
                gpc: Some(GpcLayout {
                    source: GpcSource::Simulated.into(),
                    shader_counts: Some(shader_counts),
                    ..GpcLayout::default()
                }),
                ..common
            };
        };
        // Chips of one model differ in which GPCs lost TPCs. TPC numbers go round the GPCs.
        let mut sizes = tpcs_in_gpcs.to_vec();
        random.shuffle(&mut sizes);
        let owners = (0..16).flat_map(|round| {
            sizes
                .iter()
                .zip(0..)
                .filter(move |(size, _)| round < **size)
                .map(|(_, gpc)| gpc)
        });
        let sm_count = 2 * sizes.iter().sum::<u32>();
        let mut gpu = Device {
            vendor: Vendor::Nvidia.into(),
            uuid: format!("GPU-{}", random_uuid(random)),
            driver_version: "580.95.05".into(),
            nvml_index: Some(number),
            minor: Some(number),
            cuda: self.cuda(number, sm_count),
            gpc: Some(GpcLayout {
                source: GpcSource::Simulated.into(),
                gpcs: gpcs_from_tpc_owners(owners),
                sm_count: Some(sm_count),
                shader_counts: None,
            }),
            ..common
        };
        if let Wiring::Rack = self.wiring {
            gpu.numa_affinity = ["0,3-9,11-17", "1,19-25,27-33"][socket].into();
            gpu.gpu_numa_node = Some(2 + 8 * number);
            gpu.c2c = Some(C2c {
                links: Some(5),
                links_up: Some(5),
                link_bytes_per_second: Some(44_712_000_000),
            });
        }
        gpu
    }

    fn cuda(&self, ordinal: u32, sm_count: u32) -> Option<CudaProperties> {
        let Chip::Nvidia {
            compute_capability: (major, minor),
            bus_bits,
            l2_mib,
            ..
        } = self.chip
        else {
            return None;
        };
        Some(CudaProperties {
            ordinal,
            name: self.model.into(),
            compute_capability: format!("{major}.{minor}"),
            total_memory_bytes: Some((self.memory_mib - 480) << 20),
            multiprocessor_count: Some(sm_count),
            max_threads_per_block: Some(1024),
            warp_size: Some(32),
            memory_clock_khz: Some(self.compute_and_memory_mhz.1 * 1000),
            memory_bus_width_bits: Some(bus_bits),
            l2_cache_bytes: Some(l2_mib << 20),
            ecc_enabled: Some(true),
            unified_addressing: Some(true),
            managed_memory: Some(true),
            cooperative_launch: Some(true),
            gpu_direct_rdma: Some(true),
            memory_pools: Some(true),
            cluster_launch: Some(major >= 9),
        })
    }

    fn links(&self, gpu: usize) -> Vec<Link> {
        let mut template = Link {
            state: LinkState::Up.into(),
            ..Link::default()
        };
        if let Chip::Nvidia {
            compute_capability, ..
        } = self.chip
        {
            let version = nvlink::version_of_chip(compute_capability);
            template.set_kind(LinkKind::Nvlink);
            template.set_version(version);
            template.raw_version = nvlink::nvml_code(version);
            template.nominal_bytes_per_second = interconnect::nvlink_bytes_per_second(version);
            template.signalling_bytes_per_second =
                interconnect::nvlink_signalling_bytes_per_second(version);
        } else {
            template.set_kind(LinkKind::Xgmi);
            template.nominal_bytes_per_second =
                interconnect::xgmi_bytes_per_second(self.architecture);
            template.signalling_bytes_per_second = template.nominal_bytes_per_second;
        }
        let to = |far_end: FarEnd, far_pci_address, count| {
            vec![
                Link {
                    far_end: far_end.into(),
                    far_pci_address,
                    ..template.clone()
                };
                count
            ]
        };
        let links = match self.wiring {
            Wiring::None | Wiring::Pod => Vec::new(),
            Wiring::Board([]) | Wiring::Rack => to(FarEnd::Switch, String::new(), 18),
            Wiring::Board(switches) => switches
                .iter()
                .flat_map(|(bus, count)| to(FarEnd::Switch, address(0, *bus), *count))
                .collect(),
            Wiring::Mesh(counts) => {
                let peers = self
                    .slots
                    .iter()
                    .zip(counts[gpu])
                    .enumerate()
                    .filter(|(peer, _)| *peer != gpu);
                peers
                    .flat_map(|(_, ((domain, bus), count))| {
                        to(FarEnd::Gpu, address(*domain, *bus), count)
                    })
                    .collect()
            }
        };
        let far_link = |link: &Link, index| {
            (link.far_end() == FarEnd::Switch && !link.far_pci_address.is_empty())
                .then_some(gpu as u32 * 6 + index % 6)
        };
        links
            .into_iter()
            .zip(0..)
            .map(|(link, index)| Link {
                index,
                far_link: far_link(&link, index),
                ..link
            })
            .collect()
    }

    fn fabric(&self, gpu: usize, tray: u32, rack_uuid: &str) -> Option<Fabric> {
        let registered = |cluster_uuid: &str, clique_id| {
            let (clear, misconfiguration) = (Some(false), "none".into());
            let health = FabricHealth {
                summary: HealthSummary::Healthy.into(),
                raw_mask: 0x1aa,
                bandwidth_degraded: clear,
                route_recovery: clear,
                route_unhealthy: clear,
                access_timeout_recovery: clear,
                misconfiguration,
                ..FabricHealth::default()
            };
            let state = RegistrationState::Completed.into();
            Some(NvlinkFabric {
                state,
                status_code: Some(0),
                cluster_uuid: cluster_uuid.into(),
                clique_id: Some(clique_id),
                health: Some(health),
            })
        };
        let mut fabric = Fabric {
            state_since_uptime_ms: Some(0),
            ..Fabric::default()
        };
        let (local, size) = (
            self.slots.len() as u32,
            self.slots.len() as u32 * NODES_PER_RACK,
        );
        match self.wiring {
            Wiring::None | Wiring::Mesh(_) => return None,
            Wiring::Board(_) => fabric.nvlink = registered("", 0),
            // Real racks share one clique id too.
            Wiring::Rack => fabric.nvlink = registered(rack_uuid, 32766),
            Wiring::Pod => {
                fabric.ualink = Some(UalinkFabric {
                    link_type: UalinkType::Ualoe.into(),
                    state: AcceleratorState::Active.into(),
                    accelerator_id: Some(tray * local + gpu as u32),
                    bytes_per_second: Some(100_000_000_000),
                    latency_ns: Some(900),
                    ppod_id: rack_uuid.into(),
                    ppod_size: Some(size),
                    vpod_id: Some(1),
                    vpod_size: Some(size),
                    vpod_active_accelerators: (0..size).collect(),
                    local_accelerators: (tray * local..(tray + 1) * local).collect(),
                    address_mode: AddressMode::SourceAliasing.into(),
                    ..UalinkFabric::default()
                });
            }
        }
        Some(fabric)
    }

    fn nic(&self, number: usize) -> Nic {
        let gpu = number * self.nics.0;
        let (mut pcie, (mut domain, bus)) = (self.pcie_path(gpu), self.slots[gpu]);
        if let Wiring::Rack = self.wiring {
            domain -= 8;
            pcie = PciePath {
                root_complex: format!("{domain:04x}:00"),
                switches: Vec::new(),
                ..pcie
            };
        }
        let port = NicPort {
            number: 1,
            state: PortState::Active.into(),
            link_layer: "InfiniBand".into(),
            bytes_per_second: Some(self.nics.1 * 1_000_000_000 / 8),
            was_active: true,
            last_bytes_per_second: None,
        };
        Nic {
            name: format!("mlx5_{number}"),
            pci_address: address(domain, bus - 1),
            numa_node: Some(self.socket_of(gpu) as u32),
            pcie: Some(pcie),
            ports: vec![port],
            ..Nic::default()
        }
    }
}
