//! KFD's topology: a node for each CPU and for each GPU or partition, and the links between them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::ids::pci_address::PciAddress;

use crate::sources::host::pci;
use crate::sources::notes::{file_problem, problem};
use crate::sources::sysfs::{self, Numbered};

const XGMI_LINK_TYPE: u64 = 11;
/// These two types of heap are the GPU's own memory, which the host can see or cannot.
const PUBLIC_HEAP_TYPE: u64 = 1;
const PRIVATE_HEAP_TYPE: u64 = 2;

fn topology_directory(sysfs_root: &Path) -> PathBuf {
    sysfs_root.join("class/kfd/kfd/topology")
}

/// Changes whenever the topology does.
#[derive(PartialEq)]
pub struct Fingerprint {
    generation: Option<String>,
    node_names: Vec<String>,
}

impl Fingerprint {
    pub fn read(sysfs_root: &Path) -> Self {
        let directory = topology_directory(sysfs_root);
        Self {
            generation: sysfs::read_text(&directory.join("generation_id")).ok(),
            node_names: sysfs::names(&directory.join("nodes")),
        }
    }
}

/// A `properties` file, whose lines each have a key and a decimal number.
pub struct Properties(HashMap<String, u64>);

impl Properties {
    fn read(directory: &Path) -> Result<Self, Problem> {
        let path = directory.join("properties");
        let text =
            sysfs::read_text(&path).map_err(|error| file_problem(Aspect::Device, &path, &error))?;
        let mut values = HashMap::new();
        for line in text.lines() {
            if let Some((key, value)) = line.split_once(' ')
                && let Ok(value) = value.trim().parse()
            {
                values.insert(key.to_owned(), value);
            }
        }
        Ok(Self(values))
    }

    /// The properties of each numbered entry in a directory, for those that can be read.
    fn read_each(directory: &Path) -> Vec<Self> {
        sysfs::numbered(directory, "")
            .iter()
            .filter_map(|entry| Self::read(&entry.path).ok())
            .collect()
    }

    pub fn get(&self, key: &str) -> Option<u64> {
        self.0.get(key).copied()
    }

    /// KFD writes 0 for what it does not know.
    pub fn nonzero(&self, key: &str) -> Option<u64> {
        self.get(key).filter(|value| *value != 0)
    }

    pub fn nonzero_u32(&self, key: &str) -> Option<u32> {
        self.nonzero(key)?.try_into().ok()
    }
}

#[derive(Default)]
pub struct Topology {
    pub gpu_nodes: Vec<Node>,
    cpu_node_ids: Vec<u32>,
    /// There is one for each node that could not be read, as in a container that is denied the GPU.
    pub problems: Vec<Problem>,
}

impl Topology {
    pub fn read(sysfs_root: &Path) -> Self {
        let mut topology = Self::default();
        for entry in sysfs::numbered(&topology_directory(sysfs_root).join("nodes"), "") {
            if let Err(problem) = topology.add_node(&entry) {
                topology.problems.push(problem);
            }
        }
        topology
    }

    fn add_node(&mut self, entry: &Numbered) -> Result<(), Problem> {
        let id = entry.number;
        let properties = Properties::read(&entry.path)?;
        let is_cpu = properties.get("simd_count") == Some(0);
        if is_cpu {
            self.cpu_node_ids.push(id);
            return Ok(());
        }
        // A node that could not be read is counted as a GPU.
        let ordinal = (self.gpu_nodes.len() + self.problems.len()) as u32;
        let Some(node) = Node::read(entry, ordinal, properties) else {
            let path = entry.path.join("properties");
            return Err(malformed(format!("{} describes no GPU", path.display())));
        };
        if let Some(first) = self.gpu_nodes.iter().find(|other| other.repeats(&node)) {
            let detail = format!("KFD node {id} repeats the address of node {}", first.id);
            return Err(malformed(detail));
        }
        self.gpu_nodes.push(node);
        Ok(())
    }

    /// The nodes of the physical GPU at an address.
    pub fn nodes_at(&self, address: PciAddress) -> impl Iterator<Item = &Node> {
        let nodes = self.gpu_nodes.iter();
        nodes.filter(move |node| node.address == address)
    }

    /// The id of the CPU node that a link leads to.
    pub fn far_cpu(&self, link: &Properties) -> Option<u32> {
        let id = far_node_id(link)?;
        self.cpu_node_ids.contains(&id).then_some(id)
    }

    /// The GPU node that a link leads to.
    pub fn far_gpu(&self, link: &Properties) -> Option<&Node> {
        let id = far_node_id(link)?;
        self.gpu_nodes.iter().find(|node| node.id == id)
    }
}

fn malformed(detail: String) -> Problem {
    problem(Aspect::Device, Cause::Malformed, detail)
}

fn far_node_id(link: &Properties) -> Option<u32> {
    link.get("node_to")?.try_into().ok()
}

/// A GPU, or one partition of it.
pub struct Node {
    pub id: u32,
    /// The address of the physical GPU.
    pub address: PciAddress,
    /// The bus, device and function, packed. KFD puts a partition's number in the function.
    location: u32,
    /// Its rank among the GPU nodes, which is the number that HIP gives it.
    pub ordinal: u32,
    pub properties: Properties,
    pub memory_bytes: Option<u64>,
    pub links: Vec<Properties>,
}

impl Node {
    /// `None` if the properties are not those of a GPU.
    fn read(entry: &Numbered, ordinal: u32, properties: Properties) -> Option<Self> {
        properties.nonzero("simd_count")?;
        let location = properties.get("location_id")?.try_into().ok()?;
        let domain = properties.get("domain").unwrap_or(0).try_into().ok()?;
        Some(Self {
            id: entry.number,
            address: pci::unpack_address(domain, location)?,
            location,
            ordinal,
            properties,
            memory_bytes: read_memory_bytes(&entry.path),
            links: Properties::read_each(&entry.path.join("io_links")),
        })
    }

    /// Whether two nodes claim to be the same partition of the same GPU.
    fn repeats(&self, other: &Self) -> bool {
        self.address == other.address && self.location == other.location
    }

    pub fn xgmi_links(&self) -> impl Iterator<Item = &Properties> {
        let links = self.links.iter();
        links.filter(|link| link.get("type") == Some(XGMI_LINK_TYPE))
    }

    pub fn unique_id(&self) -> Option<u64> {
        self.properties.nonzero("unique_id")
    }

    pub fn render_minor(&self) -> Option<u32> {
        self.properties.nonzero_u32("drm_render_minor")
    }

    pub fn xccs(&self) -> Option<u32> {
        self.properties.nonzero_u32("num_xcc")
    }

    /// KFD's count already covers all XCCs.
    fn shader_arrays(&self) -> Option<u32> {
        self.properties.nonzero_u32("array_count")
    }

    pub fn shader_engines(&self) -> Option<u32> {
        let arrays_per_engine = self.properties.nonzero_u32("simd_arrays_per_engine")?;
        Some(self.shader_arrays()? / arrays_per_engine)
    }

    pub fn compute_units(&self) -> Option<u32> {
        let simds = self.properties.nonzero_u32("simd_count")?;
        let simds_per_unit = self.properties.nonzero_u32("simd_per_cu")?;
        Some(simds / simds_per_unit)
    }

    /// How many compute units the chip has room for.
    pub fn compute_unit_slots(&self) -> Option<u32> {
        let slots_per_array = self.properties.nonzero_u32("cu_per_simd_array")?;
        self.shader_arrays()?.checked_mul(slots_per_array)
    }

    /// The compiler's name for the architecture. Version 90010 is `gfx90a`.
    pub fn gfx_target(&self) -> Option<String> {
        let version = self.properties.nonzero("gfx_target_version")?;
        let major = version / 10_000;
        let minor = version / 100 % 100;
        let stepping = version % 100;
        Some(format!("gfx{major}{minor:x}{stepping:x}"))
    }
}

fn read_memory_bytes(node: &Path) -> Option<u64> {
    Properties::read_each(&node.join("mem_banks"))
        .iter()
        .filter(|bank| is_own_memory(bank))
        .filter_map(|bank| bank.nonzero("size_in_bytes"))
        .reduce(u64::saturating_add)
}

fn is_own_memory(bank: &Properties) -> bool {
    let heap_type = bank.get("heap_type");
    matches!(heap_type, Some(PUBLIC_HEAP_TYPE | PRIVATE_HEAP_TYPE))
}
