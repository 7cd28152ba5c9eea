//! NCCL's and RCCL's topology XML: full dumps, and the hint files that clouds publish.

use std::collections::HashSet;

use gputopo_proto::v1::*;
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::text::counted;
use gputopo_shared::topology::network::SLINGSHOT;
use gputopo_shared::topology::node::{MAX_LINKS_PER_GPU, MAX_NICS_PER_NODE};
use gputopo_shared::topology::{interconnect, nvlink, pcie};
use roxmltree::{Document, Node as Element, ParsingOptions};

use crate::input::{InputError, excerpt, invalid};

const MAX_DEPTH: usize = 32;
const MAX_ELEMENTS: u32 = 100_000;
const MEGABYTE: u64 = 1_000_000;
/// Some network plugins give their speed in another unit, which is then no use.
const MAX_NIC_MEGABITS: u32 = 6_400_000;

/// Where the root element starts.
pub(super) fn find(text: &str) -> Option<usize> {
    text.match_indices("<system")
        .map(|(start, _)| start)
        .find(|start| text[start + 7..].starts_with(['>', ' ', '\t', '\r', '\n']))
}

/// A node for each host in the file.
pub(super) fn parse(text: &str, start: usize) -> Result<Vec<Node>, InputError> {
    // Prompts and code fences go; their lines stay, so that errors name the right one.
    let end = text
        .rfind("</system>")
        .filter(|end| *end > start)
        .map_or(text.len(), |end| end + "</system>".len());
    let xml =
        "\n".repeat(text[..start].matches('\n').count()) + &text[start..end].replace('\u{a0}', " ");
    check_depth(&xml)?;
    let options = ParsingOptions {
        nodes_limit: MAX_ELEMENTS,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(&xml, options).map_err(|error| {
        let line = if matches!(
            error,
            roxmltree::Error::UnexpectedEndOfStream | roxmltree::Error::UnclosedRootNode
        ) {
            xml.lines().count()
        } else {
            error.pos().row as usize
        };
        InputError::invalid(format!("damaged XML: {error}")).at_line(line)
    })?;

    let mut hosts: Vec<(Option<&str>, Node)> = Vec::new();
    for cpu in children(document.root_element(), "cpu") {
        let hash = cpu.attribute("host_hash");
        let position = hosts
            .iter()
            .rposition(|(known, _)| *known == hash)
            .unwrap_or_else(|| {
                hosts.push((hash, Node::default()));
                hosts.len() - 1
            });
        read_cpu(cpu, &mut hosts[position].1)?;
    }
    if hosts.iter().all(|(_, node)| node.devices.is_empty()) {
        return invalid!("the XML describes no GPU");
    }
    hosts.into_iter().map(|(_, node)| finish(node)).collect()
}

/// The parser recurses, so depth is bounded before it runs. This may count too deep, never too shallow.
fn check_depth(xml: &str) -> Result<(), InputError> {
    let (mut depth, mut rest) = (0usize, xml);
    while let Some((_, tag)) = rest.split_once('<') {
        let skipped = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")]
            .into_iter()
            .find(|(open, _)| tag.starts_with(open));
        let mut quote = None;
        let closes_tag = |character: char| {
            quote = if quote == Some(character) {
                None
            } else {
                quote.or(Some(character).filter(|mark| matches!(mark, '"' | '\'')))
            };
            quote.is_none() && character == '>'
        };
        let Some((inside, after)) = skipped.map_or_else(
            || tag.split_once(closes_tag),
            |(open, close)| tag[open.len()..].split_once(close),
        ) else {
            break;
        };
        match skipped {
            None if inside.starts_with('/') => depth = depth.saturating_sub(1),
            None if !inside.ends_with('/') => depth += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            let line = xml[..xml.len() - after.len()].lines().count();
            return invalid!("line {line}: elements nest deeper than the limit of {MAX_DEPTH}");
        }
        rest = after;
    }
    Ok(())
}

fn children<'a>(
    parent: Element<'a, 'a>,
    name: &'static str,
) -> impl Iterator<Item = Element<'a, 'a>> {
    parent
        .children()
        .filter(move |child| child.has_tag_name(name))
}

/// An attribute that may be missing or empty, but not wrong.
fn attribute<T>(
    element: Element,
    name: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, InputError> {
    let Some(text) = element
        .attribute(name)
        .map(str::trim)
        .filter(|text| !text.is_empty())
    else {
        return Ok(None);
    };
    parse(text)
        .map(Some)
        .ok_or_else(|| error_at(element, &format!("{} is no valid {name}", excerpt(text))))
}

fn error_at(element: Element, cause: &str) -> InputError {
    InputError::invalid(cause)
        .at_line(element.document().text_pos_at(element.range().start).row as usize)
}

fn decimal(element: Element, name: &str) -> Result<Option<u32>, InputError> {
    // NCCL writes -1 for "unknown".
    Ok(attribute(element, name, |text| text.parse::<i64>().ok())?
        .and_then(|number| number.try_into().ok()))
}

fn hex(element: Element, name: &str) -> Result<Option<u32>, InputError> {
    attribute(element, name, |text| {
        u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    })
}

/// The NUMA node and the CPUs that a device is under.
type Place = (Option<u32>, String);

fn read_cpu(cpu: Element, node: &mut Node) -> Result<(), InputError> {
    let place = (
        decimal(cpu, "numaid")?,
        attribute(cpu, "affinity", IdSet::from_hex_mask)?
            .unwrap_or_default()
            .to_string(),
    );
    node.host
        .get_or_insert_default()
        .numa_nodes
        .extend(place.0.map(|id| NumaNode {
            id,
            cpus: place.1.clone(),
        }));
    for top in children(cpu, "pci") {
        read_pci(top, &place, PciePath::default(), node)?;
    }
    add_nics(
        cpu,
        &Nic {
            numa_node: place.0,
            ..Nic::default()
        },
        node,
    )
}

fn read_pci(
    pci: Element,
    place: &Place,
    mut path: PciePath,
    node: &mut Node,
) -> Result<(), InputError> {
    let address = attribute(pci, "busid", |text| text.parse::<PciAddress>().ok())?
        .ok_or_else(|| error_at(pci, "<pci> has no busid"))?
        .to_string();
    if path.root_complex.is_empty() {
        path.root_complex.clone_from(&address);
    }
    // NCCL records the most that the link can do, not how it has trained.
    let link = PcieLink {
        max_generation: pci
            .attribute("link_speed")
            .and_then(interconnect::pcie_generation),
        width: decimal(pci, "link_width")?.filter(|lanes| (1..=32).contains(lanes)),
        ..PcieLink::default()
    };
    let link = (link != PcieLink::default()).then_some(link);
    let (class, gpu) = (
        hex(pci, "class")?.map(|class| class >> 16),
        children(pci, "gpu").next(),
    );
    let (vendor_id, device_id) = (hex(pci, "vendor")?, hex(pci, "device")?);

    if gpu.is_some() || matches!(class, Some(0x03 | 0x12)) {
        let mut device =
            gpu.map_or_else(|| Ok(gpu_of_hint_file()), |gpu| read_gpu(gpu, vendor_id))?;
        device.set_vendor(match vendor_id {
            Some(0x10de) => Vendor::Nvidia,
            Some(0x1002) => Vendor::Amd,
            _ => device.vendor(),
        });
        (device.pci_address, device.pci_device_id, device.pcie) =
            (address, device_id, Some(PciePath { link, ..path }));
        (device.numa_affinity, device.cpu_affinity) = (
            place.0.map(|id| id.to_string()).unwrap_or_default(),
            place.1.clone(),
        );
        node.devices.push(device);
    } else if class == Some(0x02) || children(pci, "nic").next().is_some() {
        let card = Nic {
            name: address.clone(),
            pci_address: address,
            numa_node: place.0,
            pcie: Some(PciePath { link, ..path }),
            ..Nic::default()
        };
        // A hint file shows where a NIC is, but not what it is called.
        if nets_in(pci).next().is_none() {
            node.nics.push(card);
        } else {
            add_nics(pci, &card, node)?;
        }
    } else {
        let on_package = pcie::is_on_package_switch(vendor_id.unwrap_or(0), device_id.unwrap_or(0));
        path.switches.push(PcieSwitch {
            pci_address: address,
            uplink: link,
            acs_redirect: None,
            on_package,
        });
        children(pci, "pci").try_for_each(|below| read_pci(below, place, path.clone(), node))?;
    }
    Ok(())
}

fn nets_in<'a>(parent: Element<'a, 'a>) -> impl Iterator<Item = Element<'a, 'a>> {
    children(parent, "nic").flat_map(|nic| children(nic, "net"))
}

/// Adds each RDMA device of an element's `<nic>` as a NIC like `card`.
fn add_nics(parent: Element, card: &Nic, node: &mut Node) -> Result<(), InputError> {
    for net in nets_in(parent) {
        let number = decimal(net, "port")?.unwrap_or(1);
        // NCCL gives port 0 to the interfaces that it reaches through sockets.
        if number == 0 {
            continue;
        }
        // It fuses devices into one, as `mlx5_0+mlx5_1`, and adds their speeds up.
        let names: Vec<&str> = net
            .attribute("name")
            .unwrap_or(&card.name)
            .split('+')
            .collect();
        let megabits =
            decimal(net, "speed")?.filter(|megabits| (1..=MAX_NIC_MEGABITS).contains(megabits));
        for name in &names {
            let port = NicPort {
                // It also numbers the devices of one card as its ports. Only mlx4 has more than one.
                number: if name.starts_with("mlx4") { number } else { 1 },
                link_layer: if name.starts_with("cxi") {
                    SLINGSHOT.into()
                } else {
                    String::new()
                },
                bytes_per_second: megabits
                    .map(|megabits| u64::from(megabits) * MEGABYTE / 8 / names.len() as u64),
                ..NicPort::default()
            };
            if node.nics.len() > MAX_NICS_PER_NODE {
                return Err(error_at(
                    net,
                    &format!("more than the limit of {MAX_NICS_PER_NODE} NICs"),
                ));
            }
            match node.nics.iter_mut().find(|nic| nic.name == *name) {
                Some(nic) if nic.ports.iter().any(|known| known.number == port.number) => {}
                Some(nic) => nic.ports.push(port),
                None => node.nics.push(Nic {
                    name: (*name).into(),
                    ports: vec![port],
                    ..card.clone()
                }),
            }
        }
    }
    Ok(())
}

fn unknown_links(detail: &str) -> Problem {
    Problem {
        aspect: Aspect::Links.into(),
        cause: Cause::NotFound.into(),
        detail: detail.into(),
    }
}

fn gpu_of_hint_file() -> Device {
    let problems = vec![unknown_links("the file does not describe this GPU's links")];
    Device {
        problems,
        ..Device::default()
    }
}

fn read_gpu(gpu: Element, vendor_id: Option<u32>) -> Result<Device, InputError> {
    let mut device = Device::default();
    let mut template = Link {
        state: LinkState::Up.into(),
        ..Link::default()
    };
    // In RCCL's files `sm` counts compute units.
    if gpu.has_attribute("gcn") || vendor_id == Some(0x1002) {
        device.set_vendor(Vendor::Amd);
        device.architecture = match gpu
            .attribute("gcn")
            .and_then(|target| target.split(':').next())
        {
            Some("910") => "gfx90a".into(),
            target => target
                .map(|target| format!("gfx{}", target.trim_start_matches("gfx")))
                .unwrap_or_default(),
        };
        template.set_kind(LinkKind::Xgmi);
        template.nominal_bytes_per_second =
            interconnect::xgmi_bytes_per_second(&device.architecture);
    } else {
        device.set_vendor(Vendor::Nvidia);
        device.nvml_index = decimal(gpu, "dev")?;
        template.set_kind(LinkKind::Nvlink);
        template.set_version(
            decimal(gpu, "sm")?
                .map(|sm| nvlink::version_of_chip((sm / 10, sm % 10)))
                .unwrap_or_default(),
        );
        template.nominal_bytes_per_second =
            interconnect::nvlink_bytes_per_second(template.version());
    }
    for bundle in children(gpu, "nvlink").chain(children(gpu, "xgmi")) {
        let count = decimal(bundle, "count")?.unwrap_or(1) as usize;
        if device.links.len() + count > MAX_LINKS_PER_GPU {
            return Err(error_at(
                bundle,
                &format!("more than the limit of {MAX_LINKS_PER_GPU} links on one GPU"),
            ));
        }
        let target = bundle
            .attribute("target")
            .and_then(|target| target.parse::<PciAddress>().ok());
        let far_end = match hex(bundle, "tclass")? {
            Some(0x06_8001) => FarEnd::Cpu,
            Some(0x06_8000) => FarEnd::Switch,
            None if target.is_none() => FarEnd::Switch,
            _ => FarEnd::Gpu,
        };
        let link = Link {
            far_end: far_end.into(),
            far_pci_address: target.map(|target| target.to_string()).unwrap_or_default(),
            ..template.clone()
        };
        device.links.extend(std::iter::repeat_n(link, count));
    }
    device
        .links
        .iter_mut()
        .zip(0..)
        .for_each(|(link, index)| link.index = index);
    if let Some(c2c) = children(gpu, "c2c").next() {
        let link_bytes_per_second =
            decimal(c2c, "bw")?.map(|megabytes| u64::from(megabytes) * MEGABYTE);
        device.c2c = Some(C2c {
            links: None,
            links_up: decimal(c2c, "count")?,
            link_bytes_per_second,
        });
    }
    Ok(device)
}

/// Files that people have written or edited hold links that no machine has.
fn correct_links(gpu: &mut Device, gpu_addresses: &HashSet<String>) {
    if gpu
        .links
        .iter()
        .any(|link| link.far_pci_address == gpu.pci_address)
    {
        gpu.links.clear();
        gpu.problems.push(unknown_links(
            "the file links this GPU to itself, so the far end is unknown",
        ));
    }
    // A "switch" at a peer's address stands for the way to that peer, and each such way is the same links.
    let is_peer_as_switch = |link: &Link| {
        link.far_end() == FarEnd::Switch && gpu_addresses.contains(&link.far_pci_address)
    };
    let ways = gpu
        .links
        .chunk_by(|a, b| a.far_pci_address == b.far_pci_address);
    let widest = ways
        .filter(|way| is_peer_as_switch(&way[0]))
        .max_by_key(|way| way.len());
    if let Some(widest) = widest {
        let hidden = widest.iter().zip(0..).map(|(link, index)| Link {
            index,
            far_pci_address: String::new(),
            ..link.clone()
        });
        gpu.links = hidden.collect();
    }
}

fn finish(mut node: Node) -> Result<Node, InputError> {
    node.devices
        .sort_by_cached_key(|gpu| gpu.pci_address.parse::<PciAddress>().ok());
    if let Some(pair) = node
        .devices
        .windows(2)
        .find(|pair| pair[0].pci_address == pair[1].pci_address)
    {
        return invalid!(
            "two GPUs of one host have the address {}",
            pair[0].pci_address
        );
    }
    let gpu_addresses = node
        .devices
        .iter()
        .map(|gpu| gpu.pci_address.clone())
        .collect();
    node.devices
        .iter_mut()
        .for_each(|gpu| correct_links(gpu, &gpu_addresses));
    node.host
        .iter_mut()
        .for_each(|host| host.numa_nodes.sort_by_key(|numa| numa.id));
    node.sources = super::source(
        "NCCL topology XML",
        format!(
            "{}, {}",
            counted(node.devices.len(), "GPU"),
            counted(node.nics.len(), "NIC")
        ),
    );
    Ok(node)
}
