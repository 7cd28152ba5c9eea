//! What the GPU drivers write to the kernel's log.
//!
//! A user chooses the names of processes and files, and the kernel quotes them. So a message counts
//! only by how it starts, and the details of an Xid only by how it ends. Neither can be a name.

use gputopo_proto::v1::{Vendor, Xid};

use super::xid;
use crate::ids::pci_address::PciAddress;

/// The rest of a message is cut to this length before it is kept.
const MAX_DETAIL_CHARACTERS: usize = 120;

/// One message that bears on the health of GPUs.
#[derive(Clone, Debug, PartialEq)]
pub enum Logged {
    Xid {
        gpu: PciAddress,
        xid: Xid,
    },
    /// An error of an NVSwitch.
    Sxid {
        switch: PciAddress,
        code: u32,
        is_fatal: bool,
        detail: String,
    },
    /// AMD's driver has met an error that it cannot correct.
    Uncorrectable {
        gpu: PciAddress,
        detail: String,
    },
    /// AMD's driver has begun to reset a GPU.
    Reset {
        gpu: PciAddress,
    },
    ResetFailed {
        gpu: PciAddress,
    },
    /// All the vendor's GPUs start afresh.
    DriverLoaded(Vendor),
}

impl Logged {
    /// `message` is the text of one record, without its time or any other prefix.
    pub fn parse(message: &str) -> Option<Self> {
        let message = message.trim_end();
        if let Some(rest) = message.strip_prefix("NVRM: Xid (") {
            parse_xid(rest)
        } else if let Some(rest) = message.strip_prefix("nvidia-nvswitch") {
            parse_sxid(rest)
        } else if let Some(rest) = message.strip_prefix("amdgpu ") {
            parse_amdgpu(rest)
        } else if message.starts_with("NVRM: loading NVIDIA UNIX") {
            Some(Self::DriverLoaded(Vendor::Nvidia))
        } else if message == "[drm] amdgpu kernel modesetting enabled." {
            Some(Self::DriverLoaded(Vendor::Amd))
        } else {
            None
        }
    }

    /// The GPU that it is about. `None` when it is about the whole node.
    pub fn gpu(&self) -> Option<PciAddress> {
        match self {
            Self::Xid { gpu, .. }
            | Self::Uncorrectable { gpu, .. }
            | Self::Reset { gpu }
            | Self::ResetFailed { gpu } => Some(*gpu),
            Self::Sxid { .. } | Self::DriverLoaded(_) => None,
        }
    }

    /// Whether it leaves a GPU unfit for jobs.
    pub fn is_fatal(&self) -> bool {
        match self {
            Self::Xid { xid, .. } => xid::is_fatal(xid),
            Self::Sxid { is_fatal, .. } => *is_fatal,
            Self::Uncorrectable { .. } | Self::ResetFailed { .. } => true,
            Self::Reset { .. } | Self::DriverLoaded(_) => false,
        }
    }
}

/// The part that Xids and SXids share.
struct Numbered<'a> {
    device: PciAddress,
    code: u32,
    description: &'a str,
}

/// Parses `PCI:0000:9b:00): 119, text`. Under MIG, the slice follows the address.
fn parse_numbered(text: &str) -> Option<Numbered<'_>> {
    let (place, rest) = text.split_once("): ")?;
    let address = place.trim_start_matches("PCI:").split(' ').next()?;
    let (code, description) = rest.split_once(',')?;
    // An Xid leaves the function out.
    let device = address.parse().or_else(|_| format!("{address}.0").parse());
    Some(Numbered {
        device: device.ok()?,
        code: code.parse().ok()?,
        description: description.trim_start(),
    })
}

fn parse_xid(text: &str) -> Option<Logged> {
    let Numbered {
        device,
        code,
        description,
    } = parse_numbered(text)?;
    let sub_code = match code {
        xid::NVLINK_ERROR => parse_fatal_link(description),
        xid::RECOVERY_ACTION => parse_required_recovery(description),
        code if xid::has_sub_codes(code) => parse_nvlink_5_unit(description),
        _ => None,
    };
    let mut xid = match sub_code {
        Some(SubCode { name, is_fatal }) => Xid {
            sub_code: name,
            ..xid::describe_as(code, is_fatal)
        },
        None => xid::describe(code),
    };
    if code == xid::JOB_TORN_DOWN {
        let cause = description.rsplit_once(" caused by previous Xid ");
        xid.caused_by = cause.and_then(|(_, code)| code.parse().ok());
    }
    Some(Logged::Xid { gpu: device, xid })
}

struct SubCode {
    name: String,
    is_fatal: bool,
}

/// Parses the end of `NVLink: fatal error detected on link 6(0x0, 0x0, 0x10000)`.
fn parse_fatal_link(description: &str) -> Option<SubCode> {
    let (_, rest) = description.rsplit_once("NVLink: fatal error detected on link ")?;
    let (link, registers) = rest.split_once('(')?;
    let link: u32 = link.trim().parse().ok()?;
    let holds_only_numbers = registers
        .chars()
        .all(|character| character.is_ascii_hexdigit() || "x, )".contains(character));
    holds_only_numbers.then(|| SubCode {
        name: format!("link {link}"),
        is_fatal: true,
    })
}

/// Parses the end of `GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)`.
fn parse_required_recovery(description: &str) -> Option<SubCode> {
    let (_, action) = description.strip_suffix(')')?.rsplit_once('(')?;
    let is_grave = action.contains("Reset") || action.contains("Reboot");
    is_grave.then(|| SubCode {
        name: shortened(action),
        is_fatal: true,
    })
}

/// Parses the end of `NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 0x00000000)`.
fn parse_nvlink_5_unit(description: &str) -> Option<SubCode> {
    let after_process = description.rsplit(", ").next()?;
    let mut words = after_process.split_whitespace();
    let unit = words.next()?;
    let is_fatal = match words.next()? {
        "Fatal" => true,
        "Nonfatal" => false,
        _ => return None,
    };
    // An error of no single link has the number -1.
    let link = words.skip_while(|word| *word != "Link").nth(1);
    let name = match link.map(str::parse::<u32>) {
        Some(Ok(link)) => format!("{unit} link {link}"),
        _ => unit.into(),
    };
    Some(SubCode {
        name: shortened(&name),
        is_fatal,
    })
}

/// Each SXid is followed by lines of registers, which are not errors of their own.
fn parse_sxid(text: &str) -> Option<Logged> {
    let after_number = text.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let sxid = parse_numbered(after_number.strip_prefix(": SXid (")?)?;
    let (gravity, detail) = sxid.description.split_once(", ")?;
    let is_fatal = match gravity {
        "Fatal" => true,
        "Non-fatal" => false,
        _ => return None,
    };
    Some(Logged::Sxid {
        switch: sxid.device,
        code: sxid.code,
        is_fatal,
        detail: shortened(detail),
    })
}

fn parse_amdgpu(text: &str) -> Option<Logged> {
    let (address, rest) = text.split_once(": ")?;
    let gpu = address.parse().ok()?;
    let message = without_event_number(rest.trim_start_matches("amdgpu: "));
    if message.starts_with("GPU reset begin") {
        Some(Logged::Reset { gpu })
    } else if tells_of_failed_reset(message) {
        Some(Logged::ResetFailed { gpu })
    } else if tells_of_uncorrectable_error(message) {
        let detail = shortened(message);
        Some(Logged::Uncorrectable { gpu, detail })
    } else {
        None
    }
}

/// Newer drivers put a number such as `{12}` before the lines that belong to one error.
fn without_event_number(message: &str) -> &str {
    let numbered = message
        .strip_prefix('{')
        .and_then(|rest| rest.split_once('}'));
    numbered.map_or(message, |(_, rest)| rest.trim_start())
}

fn tells_of_failed_reset(message: &str) -> bool {
    let numbered = message.strip_prefix("GPU reset(");
    let outcome = numbered.and_then(|rest| rest.split_once(") "));
    outcome.is_some_and(|(_, outcome)| outcome.starts_with("failed"))
        || message.starts_with("GPU Recovery Failed")
}

/// The driver repeats its totals whenever they are read, so only new errors count. A driver whose
/// lines do not tell the two apart has its counts read from sysfs, and they show the same.
fn tells_of_uncorrectable_error(message: &str) -> bool {
    if message.starts_with("uncorrectable hardware error(") {
        return true;
    }
    let counted = match message.strip_prefix("socket: ") {
        Some(located) => located.rsplit(", ").next().unwrap_or(located),
        None => message,
    };
    let Some((count, what)) = counted.split_once(' ') else {
        return false;
    };
    let what = what.trim_start_matches("new ");
    count.parse::<u64>().is_ok_and(|count| count > 0)
        && what.starts_with("uncorrectable hardware errors detected in ")
        && !what.contains(" in total ")
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_DETAIL_CHARACTERS).collect()
}

#[cfg(test)]
mod tests;
