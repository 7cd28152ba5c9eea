//! KFD's topology: a node for each CPU and for each GPU or partition, and the links between them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::ids::pci_address::PciAddress;

use crate::sources::notes::{io_cause, problem};
use crate::sources::sysfs;

const XGMI_LINK_TYPE: u64 = 11;

/// A `properties` file: lines of a key and a decimal number.
#[derive(Default)]
pub struct Properties(HashMap<String, u64>);

impl Properties {
    fn read(directory: &Path) -> Result<Self, Problem> {
        let path = directory.join("properties");
        let text = sysfs::read_text(&path).map_err(|error| {
            problem(
                Aspect::Device,
                io_cause(&error),
                format!("{}: {error}", path.display()),
            )
        })?;
        let entry = |line: &str| {
            line.split_once(' ')
                .and_then(|(key, value)| Some((key.to_owned(), value.trim().parse().ok()?)))
        };
        Ok(Self(text.lines().filter_map(entry).collect()))
    }

    pub fn get(&self, key: &str) -> Option<u64> {
        self.0.get(key).copied()
    }

    /// KFD writes 0 for what it does not know.
    pub fn nonzero(&self, key: &str) -> Option<u64> {
        self.get(key).filter(|value| *value != 0)
    }

    pub fn count(&self, key: &str) -> Option<u32> {
        self.nonzero(key)?.try_into().ok()
    }
}

/// A GPU, or one partition of it.
pub struct Node {
    pub id: u32,
    /// The physical GPU's. KFD puts the partition's number where the function would be.
    pub address: PciAddress,
    /// The rank among GPU nodes, which is the number that HIP gives it.
    pub ordinal: u32,
    pub properties: Properties,
    pub memory_bytes: Option<u64>,
    pub links: Vec<Properties>,
}

#[derive(Default)]
pub struct Topology {
    pub gpu_nodes: Vec<Node>,
    pub cpu_node_ids: Vec<u32>,
    /// One for each node that could not be read, as in a container that is denied the GPU.
    pub problems: Vec<Problem>,
}

fn topology_directory(sysfs_root: &Path) -> PathBuf {
    sysfs_root.join("class/kfd/kfd/topology")
}

/// Changes whenever the topology does.
pub fn fingerprint(sysfs_root: &Path) -> (Option<String>, Vec<String>) {
    let directory = topology_directory(sysfs_root);
    (
        sysfs::read_text(&directory.join("generation_id")).ok(),
        sysfs::names(&directory.join("nodes")),
    )
}

impl Topology {
    pub fn read(sysfs_root: &Path) -> Self {
        let mut topology = Self::default();
        let mut locations = BTreeMap::new();
        for (id, directory) in sysfs::numbered(&topology_directory(sysfs_root).join("nodes"), "") {
            let ordinal = (topology.gpu_nodes.len() + topology.problems.len()) as u32;
            match Properties::read(&directory) {
                Ok(properties) if properties.get("simd_count") == Some(0) => {
                    topology.cpu_node_ids.push(id)
                }
                Ok(properties) => {
                    let location = (properties.get("domain"), properties.get("location_id"));
                    let first = *locations.entry(location).or_insert(id);
                    match Node::read(id, ordinal, &directory, properties) {
                        Some(node) if first == id => topology.gpu_nodes.push(node),
                        Some(_) => topology.note_malformed(format!(
                            "KFD node {id} repeats the address of node {first}"
                        )),
                        None => topology.note_malformed(format!(
                            "{} describes no GPU",
                            directory.join("properties").display()
                        )),
                    }
                }
                Err(problem) => topology.problems.push(problem),
            }
        }
        topology
    }

    fn note_malformed(&mut self, detail: String) {
        self.problems
            .push(problem(Aspect::Device, Cause::Malformed, detail));
    }

    /// The id of the CPU node that a link leads to.
    pub fn far_cpu(&self, link: &Properties) -> Option<u32> {
        self.cpu_node_ids
            .iter()
            .copied()
            .find(|id| link.get("node_to") == Some((*id).into()))
    }

    /// The GPU node that a link leads to.
    pub fn far_gpu(&self, link: &Properties) -> Option<&Node> {
        self.gpu_nodes
            .iter()
            .find(|node| link.get("node_to") == Some(node.id.into()))
    }
}

impl Node {
    fn read(id: u32, ordinal: u32, directory: &Path, properties: Properties) -> Option<Self> {
        properties.nonzero("simd_count")?;
        let location = u32::try_from(properties.get("location_id")?).ok()?;
        let domain = properties.get("domain").unwrap_or(0).try_into().ok()?;
        let children = |name| {
            let entries = sysfs::numbered(&directory.join(name), "").into_iter();
            entries.filter_map(|(_, entry)| Properties::read(&entry).ok())
        };
        // Heap types 1 and 2 are the GPU's own memory, visible to the host or not.
        let banks =
            children("mem_banks").filter(|bank| matches!(bank.get("heap_type"), Some(1 | 2)));
        Some(Self {
            id,
            address: PciAddress::new(domain, location >> 8, location >> 3 & 31)?,
            ordinal,
            memory_bytes: banks
                .filter_map(|bank| bank.nonzero("size_in_bytes"))
                .reduce(u64::saturating_add),
            links: children("io_links").collect(),
            properties,
        })
    }

    pub fn xgmi_links(&self) -> impl Iterator<Item = &Properties> {
        self.links
            .iter()
            .filter(|link| link.get("type") == Some(XGMI_LINK_TYPE))
    }

    pub fn compute_units(&self) -> Option<u32> {
        Some(self.properties.count("simd_count")? / self.properties.count("simd_per_cu")?)
    }

    /// 90010 is gfx90a.
    pub fn gfx_target(&self) -> Option<String> {
        let version = self.properties.nonzero("gfx_target_version")?;
        Some(format!(
            "gfx{}{:x}{:x}",
            version / 10_000,
            version / 100 % 100,
            version % 100
        ))
    }
}
