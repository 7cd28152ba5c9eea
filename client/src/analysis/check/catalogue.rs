//! Every kind of finding: its stable code, what was expected and why, and what to do.

use gputopo_proto::v1::{Finding, Severity};

macro_rules! catalogue {
    ($($variant:ident: $expected:literal, $action:literal;)*) => {
        /// A finding's code is the variant's name in lower case, with dashes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = concat!("Expected: ", $expected, ".")] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// What was expected and why, and what to do.
            pub fn advice(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$variant => ($expected, $action),)*
                }
            }
        }
    };
}

catalogue! {
    Unreachable: "an answer from the agent, or nothing is known of the node", "see that topod runs, and that its port and certificates are right";
    Stale: "current data, because old data can hide a fault", "read the agent's log; if the driver hangs, reset the GPU or reboot";
    NoGpus: "at least one GPU", "run `topoctl devices` to see where the agent looked";
    GpuLost: "every GPU answers; jobs on a lost one die", "drain, look for Xid 79 in dmesg, and power-cycle; reseat the GPU if it recurs";
    GpuUnreadable: "the driver describes every GPU on the bus", "see that the driver is loaded and bound, and that the agent may open the GPU";
    GpuMissing: "as many GPUs as the board or its sister nodes have", "drain, compare with lspci, and power-cycle";
    NeedsRecovery: "a driver that asks for no reset, reboot or repair", "drain, and do what the driver asks";
    NvlinkDown: "every fitted link is up; a collective runs at its slowest GPU's rate", "drain and reset the GPUs; if it stays down, reseat or replace the module or bridge";
    XgmiDown: "every XGMI link is up; a collective runs at its slowest pair's rate", "drain and power-cycle; if it stays down, reseat or replace the module";
    LinksMissing: "as many links as the node's other GPUs have", "drain, and look for the missing links with the vendor's tool";
    LinkSlow: "links as fast as those of the node's other GPUs; a collective runs at its slowest link's rate", "drain and reset the GPU; if it stays slow, reseat or replace the module";
    LinkAsymmetric: "both ends of a link report it; NCCL fails on one-way links", "drain and reset both GPUs";
    OddBridge: "a bridge brings an even number of links", "reseat the bridge";
    C2cDown: "every C2C link is up; they carry all traffic to the CPU", "drain and power-cycle";
    PcieWidth: "every lane that card and slot can do; fewer slow each copy to the host and the NICs", "reseat the card or its riser";
    PcieSpeed: "the PCIe generation that card and slot can do, and that the node's other GPUs have", "look at the slot's setting in the firmware, and at the riser";
    AcsRedirect: "peer traffic turns inside the PCIe switch; redirected, it goes through the CPU", "turn ACS off on these ports, unless guests need it; a reboot undoes setpci";
    FlatTopology: "a visible PCIe tree and NUMA layout, or ranks cannot be put near their CPUs and NICs", "expose the host's layout to the guest, or give NCCL a topology file";
    FabricStarting: "a fabric that is up; it may still come up, or be unused", "check again in two minutes";
    FabricStuck: "a fabric that comes up within two minutes; until then CUDA fails with error 802", "drain, restart the fabric manager, and read its log";
    FabricFailed: "a successful registration with the fabric", "drain, read the fabric manager's log, and reset the GPUs";
    FabricUnhealthy: "a fabric that the driver calls healthy", "read the fabric manager's log, and look at the switch trays";
    FabricSplit: "one clique for each rack, or jobs across it fall back to the network", "if it is on purpose, give --domain-nodes; else look at the rack's partitions";
    PodMismatch: "pod members agree on sizes, members and address mode, and have distinct ids", "drain, and configure the pod again";
    EccErrors: "no uncorrected memory errors, and few corrected ones", "drain and reset, so that the rows are remapped; replace the GPU if it recurs";
    LinkErrors: "error counters that stand still; each error stalls traffic", "watch whether they go on, and reseat the module or card if so";
    Xid: "no error reports that point at the hardware or firmware", "look the Xid up in NVIDIA's catalogue; most need a GPU reset";
    NicDown: "RDMA ports are active, or jobs across nodes slow down or hang", "look at the cable, the switch port and the subnet manager";
    OddNode: "nodes of one model are alike", "compare the node with a sister, using `topoctl devices`";
    DuplicateNode: "one name for each agent", "take one of the names out of the node list";
    DuplicateGpu: "one agent for each GPU", "stop the second agent";
    BelowBaseline: "all that the node had in the baseline", "run `topoctl diff`; take a new baseline if the change is meant";
}

impl Code {
    pub fn name(self) -> String {
        gputopo_shared::text::word(self)
    }

    pub(super) fn finding(self, severity: Severity, message: String) -> Finding {
        let (expected, action) = self.advice();
        Finding {
            severity: severity.into(),
            code: self.name(),
            message,
            expected: expected.into(),
            action: action.into(),
            ..Finding::default()
        }
    }
}
