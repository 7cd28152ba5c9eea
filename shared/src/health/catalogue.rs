//! Every kind of finding: its stable code, what it rules out, what was expected, and what to do.

use std::fmt;
use std::str::FromStr;

use gputopo_proto::v1::{Aspect, Effect, Finding, Severity};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::printable;

struct Row {
    name: &'static str,
    /// The effect of a finding that is worse than a warning.
    effect: Effect,
    expected: &'static str,
    action: &'static str,
}

/// Makes the enum from the rows, so that no code is without one.
macro_rules! catalogue {
    ($($variant:ident {
        name: $name:literal,
        effect: $effect:ident,
        expected: $expected:literal,
        action: $action:literal,
    })*) => {
        /// A kind of finding. It prints and parses as `Finding.code` spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = concat!("`", $name, "`. Expected: ", $expected, ".")] $variant,)*
        }

        impl Code {
            /// Every code of this release.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            const fn row(self) -> Row {
                match self {
                    $(Self::$variant => Row {
                        name: $name,
                        effect: Effect::$effect,
                        expected: $expected,
                        action: $action,
                    },)*
                }
            }

            fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

catalogue! {
    CannotRemember {
        name: "cannot-remember",
        effect: Advisory,
        expected: "a state file that the agent can read and write, or faults are forgotten when it restarts",
        action: "see to the state directory; to set a damaged file aside and start afresh, run `topod clear`",
    }
    Unreachable {
        name: "unreachable",
        effect: NoJobs,
        expected: "an answer from the agent, without which nothing is known of the node",
        action: "see that topod runs, and that its port and certificates are right",
    }
    Stale {
        name: "stale",
        effect: NoJobs,
        expected: "current data, because old data can hide a fault",
        action: "read the agent's log; if the driver hangs, reset the GPU or reboot",
    }
    NoGpus {
        name: "no-gpus",
        effect: Advisory,
        expected: "at least one GPU",
        action: "run `topoctl devices` to see where the agent looked",
    }
    GpuLost {
        name: "gpu-lost",
        effect: NoJobs,
        expected: "an answer from every GPU, because jobs on a lost one die",
        action: "drain, look for Xid 79 in dmesg, and power-cycle; reseat the GPU if it recurs",
    }
    GpuUnreadable {
        name: "gpu-unreadable",
        effect: NoJobs,
        expected: "a driver that describes every GPU on the bus",
        action: "see that the driver is loaded and bound, and that the agent may open the GPU",
    }
    // The GPUs that remain beside a missing one are sound.
    GpuMissing {
        name: "gpu-missing",
        effect: Advisory,
        expected: "as many GPUs as the board holds, or as other nodes of its model have",
        action: "drain, compare with lspci, and power-cycle",
    }
    NeedsRecovery {
        name: "needs-recovery",
        effect: NoJobs,
        expected: "a driver that asks for no reset, reboot or repair",
        action: "drain, and do what the driver asks",
    }
    NvlinkDown {
        name: "nvlink-down",
        effect: DegradedJobsOnly,
        expected: "every fitted link up, because a collective runs at its slowest GPU's rate",
        action: "drain and reset the GPUs; if it stays down, reseat or replace the module or bridge",
    }
    XgmiDown {
        name: "xgmi-down",
        effect: DegradedJobsOnly,
        expected: "every XGMI link up, because a collective runs at its slowest pair's rate",
        action: "drain and power-cycle; if it stays down, reseat or replace the module",
    }
    LinksMissing {
        name: "links-missing",
        effect: DegradedJobsOnly,
        expected: "as many links as the node's other GPUs have",
        action: "drain, and look for the missing links with the vendor's tool",
    }
    LinkSlow {
        name: "link-slow",
        effect: Advisory,
        expected: "links as fast as those of the node's other GPUs, because a collective runs at its slowest link's rate",
        action: "drain and reset the GPU; if it stays slow, reseat or replace the module",
    }
    LinkAsymmetric {
        name: "link-asymmetric",
        effect: DegradedJobsOnly,
        expected: "both ends of a link to report it, because NCCL fails on one-way links",
        action: "drain and reset both GPUs",
    }
    OddBridge {
        name: "odd-bridge",
        effect: Advisory,
        expected: "an even number of links, which is what a bridge brings",
        action: "reseat the bridge",
    }
    C2cDown {
        name: "c2c-down",
        effect: NoJobs,
        expected: "every C2C link up, because they carry all traffic to the CPU",
        action: "drain and power-cycle",
    }
    PcieWidth {
        name: "pcie-width",
        effect: Advisory,
        expected: "every lane that card and slot can do, because fewer lanes slow each copy to the host and the NICs",
        action: "reseat the card or its riser",
    }
    PcieSpeed {
        name: "pcie-speed",
        effect: Advisory,
        expected: "the PCIe generation that card and slot can do, and that the node's other GPUs have",
        action: "look at the slot's setting in the firmware, and at the riser",
    }
    AcsRedirect {
        name: "acs-redirect",
        effect: Advisory,
        expected: "peer traffic that stays inside its PCIe switch, because the way through the CPU is slower",
        action: "turn ACS off on these ports, unless guests need it; a reboot undoes setpci",
    }
    FlatTopology {
        name: "flat-topology",
        effect: Advisory,
        expected: "a visible PCIe tree and NUMA layout, without which ranks cannot be put near their CPUs and NICs",
        action: "expose the host's layout to the guest, or give NCCL a topology file",
    }
    FabricStarting {
        name: "fabric-starting",
        effect: Advisory,
        expected: "a fabric that is up; this one may still come up, or may be unused",
        action: "check again in two minutes",
    }
    FabricStuck {
        name: "fabric-stuck",
        effect: NoJobs,
        expected: "a fabric that comes up within two minutes, because CUDA fails with error 802 until it does",
        action: "drain, restart the fabric manager, and read its log",
    }
    FabricFailed {
        name: "fabric-failed",
        effect: NoJobs,
        expected: "a successful registration with the fabric",
        action: "drain, read the fabric manager's log, and reset the GPUs",
    }
    FabricUnhealthy {
        name: "fabric-unhealthy",
        effect: NoJobs,
        expected: "a fabric that the driver calls healthy",
        action: "read the fabric manager's log, and look at the switch trays",
    }
    FabricSplit {
        name: "fabric-split",
        effect: NoJobs,
        expected: "one clique for each rack, because jobs across cliques fall back to the network",
        action: "if it is on purpose, give --domain-nodes; if not, look at the rack's partitions",
    }
    PodMismatch {
        name: "pod-mismatch",
        effect: NoJobs,
        expected: "pod members that agree on sizes, members and address mode, and have distinct ids",
        action: "drain, and configure the pod again",
    }
    EccErrors {
        name: "ecc-errors",
        effect: NoJobs,
        expected: "no uncorrected memory errors, and few corrected ones",
        action: "drain and reset, so that the rows are remapped; replace the GPU if it recurs",
    }
    LinkErrors {
        name: "link-errors",
        effect: Advisory,
        expected: "error counters that stand still, because each error stalls traffic",
        action: "watch whether they go on, and reseat the module or card if so",
    }
    Xid {
        name: "xid",
        effect: NoJobs,
        expected: "no error reports that point at the hardware or firmware",
        action: "do what the message says; a failure stands until the GPU is reset or the node reboots",
    }
    SwitchErrors {
        name: "switch-errors",
        effect: NoJobs,
        expected: "NVSwitches that report no errors",
        action: "after a fatal one, drain and reset all GPUs together, or reboot",
    }
    GpuReset {
        name: "gpu-reset",
        effect: Advisory,
        expected: "a GPU that its driver need not reset, because each reset kills its jobs",
        action: "read the kernel's log; if jobs of different users cause it, tell the vendor",
    }
    CudaFailed {
        name: "cuda-failed",
        effect: NoJobs,
        expected: "a CUDA library that starts, as it must for any job",
        action: "for error 802, start the fabric manager; for 803, reboot into the installed driver; otherwise reload nvidia_uvm or reboot",
    }
    PowerLimit {
        name: "power-limit",
        effect: Advisory,
        expected: "one power limit for all GPUs of a model, because a job runs at its slowest GPU's pace",
        action: "set the limit again, and find out what lowered it",
    }
    EccOff {
        name: "ecc-off",
        effect: Advisory,
        expected: "memory that ECC protects",
        action: "turn ECC on, and reset the GPU",
    }
    Flapping {
        name: "flapping",
        effect: Advisory,
        expected: "parts that stay up, because each drop stalls or kills a job",
        action: "reseat or replace the cable or module; for a fabric, read its manager's log",
    }
    GpuThrottled {
        name: "gpu-throttled",
        effect: NoJobs,
        expected: "clocks that neither heat nor the power supply holds down",
        action: "look at the fans, the airflow or coolant, and the power supplies",
    }
    NicDown {
        name: "nic-down",
        effect: NoMultiNodeJobs,
        expected: "active RDMA ports, without which jobs across nodes slow down or hang",
        action: "look at the cable, the switch port and the subnet manager",
    }
    NicSlow {
        name: "nic-slow",
        effect: Advisory,
        expected: "ports at their full rate, because a job across nodes runs at its slowest port's",
        action: "look at the cable and the switch port, or for PCIe reseat the card; if the rate is meant, run `topod clear`",
    }
    NicErrors {
        name: "nic-errors",
        effect: Advisory,
        expected: "error counters that stand still, because each error stalls traffic",
        action: "clean or replace the cable; for PCIe errors, reseat the card",
    }
    NicGid {
        name: "nic-gid",
        effect: NoMultiNodeJobs,
        expected: "a GID for an IP address on each RoCE port, without which NCCL cannot connect",
        action: "give the port's interface its address again",
    }
    NicMiscabled {
        name: "nic-miscabled",
        effect: Advisory,
        expected: "each NIC on the same leaf switch as its sisters, or its traffic takes a detour over the spines",
        action: "move the cable, and run ibnetdiscover again",
    }
    BelowExpectation {
        name: "below-expectation",
        effect: NoJobs,
        expected: "all that the expectations file declares",
        action: "repair the node, or correct the file if the difference is meant",
    }
    Unexpected {
        name: "unexpected",
        effect: Advisory,
        expected: "the model, number of GPUs and versions that the expectations file declares",
        action: "bring the node into line, or correct the file if the difference is meant",
    }
    OddNode {
        name: "odd-node",
        effect: Advisory,
        expected: "nodes of one model to be alike",
        action: "compare the node with another of its model, using `topoctl devices`",
    }
    DuplicateNode {
        name: "duplicate-node",
        effect: Advisory,
        expected: "one name for each agent",
        action: "take one of the names out of the node list",
    }
    DuplicateGpu {
        name: "duplicate-gpu",
        effect: NoJobs,
        expected: "one agent for each GPU",
        action: "stop the second agent",
    }
    BelowBaseline {
        name: "below-baseline",
        effect: NoJobs,
        expected: "all that the node had in the baseline",
        action: "run `topoctl diff`; take a new baseline if the change is meant",
    }
}

impl Code {
    /// The code of a finding. `None` for one that only a newer agent knows.
    pub fn of(finding: &Finding) -> Option<Self> {
        Self::from_name(&finding.code)
    }

    /// The code as `Finding.code` spells it, such as `nvlink-down`.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// What was expected, and why.
    pub const fn expected(self) -> &'static str {
        self.row().expected
    }

    /// What to do.
    pub const fn action(self) -> &'static str {
        self.row().action
    }

    /// The part of a GPU's description that shows whether this finding still holds. While that part
    /// cannot be read, a failure stands.
    pub const fn evidence(self) -> Option<Aspect> {
        match self {
            Self::NvlinkDown
            | Self::XgmiDown
            | Self::LinksMissing
            | Self::LinkAsymmetric
            | Self::BelowExpectation
            | Self::C2cDown => Some(Aspect::Links),
            Self::FabricStuck | Self::FabricFailed | Self::FabricUnhealthy | Self::PodMismatch => {
                Some(Aspect::Fabric)
            }
            Self::NeedsRecovery => Some(Aspect::Recovery),
            Self::CudaFailed => Some(Aspect::Cuda),
            Self::EccErrors => Some(Aspect::Ecc),
            _ => None,
        }
    }

    /// What a finding of this kind rules out, unless its rule knows better.
    pub(super) fn usual_effect(self, severity: Severity) -> Effect {
        match severity {
            Severity::Warn => Effect::Advisory,
            _ => self.row().effect,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.name())
    }
}

/// A text that is no [`Code`] of this release.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is no code of a finding", printable(.0))]
pub struct UnknownCode(String);

impl FromStr for Code {
    type Err = UnknownCode;

    fn from_str(name: &str) -> Result<Self, UnknownCode> {
        Self::from_name(name).ok_or_else(|| UnknownCode(name.into()))
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(serde::de::Error::custom)
    }
}
