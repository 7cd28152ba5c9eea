//! Clusters from files: snapshots, NCCL or RCCL topology XML, and `nvidia-smi topo -m` output.
//!
//! The format is told from the text. What a format lacks stays unknown.

// This makes an importer that has no row in `IMPORTERS` an error.
#![deny(dead_code)]

mod imported;
mod nccl_xml;
mod smi_matrix;

use std::borrow::Cow;
use std::path::Path;

use crate::formats::snapshot;
use crate::input::{InputError, MIB, decode, invalid, read_text};
use crate::view::entry::Entry;

/// A snapshot of 10,000 nodes takes about 450 MiB.
const MAX_SNAPSHOT_BYTES: u64 = 2048 * MIB;
const MAX_PASTE_BYTES: u64 = 8 * MIB;

/// One format that can be read.
struct Importer {
    /// What the format is called, in words that can follow "this is not".
    name: &'static str,
    /// Whether a text is in this format. It should also claim a damaged one, so that `parse` can
    /// say what is wrong with it.
    recognises: fn(text: &str) -> bool,
    parse: fn(node_name: &str, text: &str) -> Parsed,
}

type Parsed = Result<Vec<Entry>, InputError>;

/// The first importer that recognises a text reads it.
const IMPORTERS: &[Importer] = &[
    Importer {
        name: "a snapshot",
        recognises: snapshot::recognises,
        parse: |_, text| snapshot::parse(text),
    },
    Importer {
        name: "NCCL topology XML",
        recognises: nccl_xml::recognises,
        parse: nccl_xml::parse,
    },
    Importer {
        name: "`nvidia-smi topo -m` output",
        recognises: smi_matrix::recognises,
        parse: smi_matrix::parse,
    },
];

/// The nodes in a file that [`parse`] accepts. The path `-` stands for standard input.
///
/// A node with no name of its own takes the file's name without its extension, or `stdin`.
///
/// # Errors
///
/// Besides the errors of [`parse`], the file may be [`Unreadable`], or [`TooLarge`]. A snapshot may
/// have 2 GiB, and any other file 8 MiB.
///
/// [`Unreadable`]: crate::InputErrorKind::Unreadable
/// [`TooLarge`]: crate::InputErrorKind::TooLarge
pub fn read(path: &Path) -> Result<Vec<Entry>, InputError> {
    read_text(path, size_limit)
        .and_then(|text| parse(&node_name(path), &text))
        .map_err(|error| error.at(path.display()))
}

/// The nodes in a text of any known format.
///
/// A node with no name of its own is called `name`. If there are several, they are `name-1`,
/// `name-2` and so on. Prompts and code fences round a pasted text do no harm.
///
/// ```
/// use gputopo_client::import;
///
/// let pasted = "
///     $ nvidia-smi topo -m
///           GPU0  GPU1  CPU Affinity
///     GPU0   X    NV4   0-31
///     GPU1  NV4    X    0-31";
/// let entries = import::parse("workstation", pasted)?;
/// let node = entries[0].node().unwrap();
/// assert_eq!(node.devices[1].links.len(), 4);
/// assert_eq!(node.devices[1].cpu_affinity, "0-31");
/// # Ok::<(), gputopo_client::InputError>(())
/// ```
///
/// # Errors
///
/// The error is [`Invalid`] if the format is unknown or the text is damaged, and [`TooLarge`] if it
/// holds more nodes or parts than the limits allow. It names the line where it can.
///
/// [`Invalid`]: crate::InputErrorKind::Invalid
/// [`TooLarge`]: crate::InputErrorKind::TooLarge
pub fn parse(name: &str, text: &str) -> Result<Vec<Entry>, InputError> {
    let mut importers = IMPORTERS.iter();
    match importers.find(|importer| (importer.recognises)(text)) {
        Some(importer) => (importer.parse)(name, text),
        None => invalid!("not {}", known_formats()),
    }
}

fn known_formats() -> String {
    let names: Vec<&str> = IMPORTERS.iter().map(|importer| importer.name).collect();
    let last = names.len() - 1;
    format!("{}, or {}", names[..last].join(", "), names[last])
}

fn size_limit(first_bytes: &[u8]) -> u64 {
    if snapshot::recognises(&decode(first_bytes)) {
        MAX_SNAPSHOT_BYTES
    } else {
        MAX_PASTE_BYTES
    }
}

fn node_name(path: &Path) -> Cow<'_, str> {
    match path.file_stem() {
        Some(stem) if stem != "-" => stem.to_string_lossy(),
        _ => "stdin".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::InputErrorKind;

    fn refusal(text: &str) -> InputError {
        parse("n", text).err().unwrap()
    }

    #[test]
    fn the_output_of_other_gpu_tools_is_of_no_known_format() {
        for text in [
            "GPU 0: NVIDIA A100 (UUID: GPU-0)\n\t Link 0: 25 GB/s",
            "GPU 00000000:07:00.0\n    Product Name : NVIDIA H100",
            "      GPU0  GPU1\nGPU0  X  OK\nGPU1  OK  X",
            "      GPU0  GPU1\nGPU0  0  XGMI\nGPU1  XGMI  0\nGPU[0] : (Topology) Numa Affinity: 0",
            "      bdf  bit_rate\nGPU0  0000:0c:00.0  32 Gb/s",
        ] {
            let error = refusal(text);
            assert_eq!(
                error.to_string(),
                "not a snapshot, NCCL topology XML, or `nvidia-smi topo -m` output"
            );
            assert_eq!(error.kind(), InputErrorKind::Invalid);
        }
    }

    #[test]
    fn the_smallest_matrices_are_read() {
        for text in [
            "GPU0\nGPU0 X",
            "GPU0 CPU Affinity\nGPU0 X 0-7",
            "GPU0 mlx5_0\nGPU0 X PIX",
        ] {
            let node = parse("n", text).unwrap()[0].node().unwrap();
            assert_eq!(node.devices.len(), 1, "{text}");
        }
    }

    #[test]
    fn a_piece_of_a_known_format_is_refused_by_its_own_importer() {
        for (text, cause) in [
            ("GPU0 GPU1 CPU Affinity", "ends after 0 of 2 GPU rows"),
            ("GPU1 NV4 X", "no heading line above it"),
            ("GPU1 GPU2\nGPU1 X SYS", "starts at `GPU1`"),
            ("<system version='1'><cpu>", "damaged XML"),
            ("{", "not a usable snapshot"),
        ] {
            let error = refusal(text);
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(error.kind(), InputErrorKind::Invalid, "{error}");
        }
    }

    fn xml_of(devices: &str) -> String {
        format!("<system><cpu>{devices}</cpu></system>")
    }

    #[test]
    fn a_text_past_a_limit_is_too_large() {
        let headings: String = (0..65).map(|gpu| format!("GPU{gpu} ")).collect();
        let gpus: String = (0..65)
            .map(|bus| format!("<pci busid='0000:{bus:02x}:00.0'><gpu/></pci>"))
            .collect();
        let nics: String = (0..2000)
            .map(|nic| format!("<net name='{nic}'/>"))
            .collect();
        let links = "<pci busid='0000:01:00.0'><gpu><nvlink count='129'/></gpu></pci>";
        for (text, cause) in [
            (headings + "CPU Affinity", "65 GPUs"),
            (xml_of(&gpus), "65 GPUs"),
            (xml_of(&format!("<nic>{nics}</nic>")), "1024 NICs"),
            (xml_of(links), "128 links"),
            (xml_of(&"<pci>".repeat(40)), "nest deeper"),
            (xml_of(&"<pci/>".repeat(100_000)), "100000 elements"),
        ] {
            let error = refusal(&text);
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(error.kind(), InputErrorKind::TooLarge, "{error}");
        }
    }
}
