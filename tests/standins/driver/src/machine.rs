//! The facts of the machine that no scenario changes. A GPU is known by its slot.

/// An H100's device id, and NVIDIA's vendor id.
pub const GPU_PCI_ID: u32 = 0x2330_10de;
pub const GPU_SUBSYSTEM_ID: u32 = 0x16c1_10de;
pub const PCIE_GENERATION: u32 = 5;
pub const PCIE_LANES: u32 = 16;

pub const C2C_LINKS: u32 = 5;
pub const C2C_LINK_MEGABYTES: u32 = 44_712;

pub const TOTAL_MEMORY_MIB: u32 = 81_559;
pub const RESERVED_MEMORY_MIB: u32 = 480;
pub const USED_MEMORY_MIB: u32 = 1024;
pub const USABLE_MEMORY_MIB: u32 = TOTAL_MEMORY_MIB - RESERVED_MEMORY_MIB;
pub const FREE_MEMORY_MIB: u32 = USABLE_MEMORY_MIB - USED_MEMORY_MIB;

pub const SMS: usize = 132;
pub const SMS_PER_TPC: usize = 2;
const TPCS_IN_EACH_GPC: [u32; 8] = [6, 8, 8, 8, 9, 9, 9, 9];

const SLOTS_PER_SOCKET: u32 = 4;
const FIRST_SWITCH_BUS: u32 = 5;
const SWITCHES: u32 = 4;

/// Where one TPC is.
#[derive(Clone, Copy)]
pub struct Tpc {
    pub gpc: u32,
    pub number_in_gpc: u32,
}

/// A GPU's TPCs in order. They are dealt to the GPCs in rounds, until each GPC is full.
pub fn tpcs() -> Vec<Tpc> {
    let rounds = TPCS_IN_EACH_GPC.into_iter().max().unwrap();
    let mut tpcs = Vec::new();
    for number_in_gpc in 0..rounds {
        for (gpc, size) in (0..).zip(TPCS_IN_EACH_GPC) {
            if number_in_gpc < size {
                tpcs.push(Tpc { gpc, number_in_gpc });
            }
        }
    }
    tpcs
}

pub fn bus(slot: u32) -> u32 {
    0x1a + 0x10 * slot
}

/// The PCI bus of the NVSwitch that a link leads to. Links go to the switches in turn.
pub fn switch_bus(link: u32) -> u32 {
    FIRST_SWITCH_BUS + link % SWITCHES
}

/// The socket nearest to a GPU, which is also its NUMA node.
pub fn socket(slot: u32) -> u32 {
    slot / SLOTS_PER_SOCKET
}

/// The UUIDs differ only in their last byte, which is the slot.
pub fn uuid(slot: u32) -> [u8; 16] {
    let mut uuid = std::array::from_fn(|position| 0xa0 + position as u8);
    uuid[15] = slot as u8;
    uuid
}

/// The UUID's digits, with their dashes.
pub fn uuid_text(slot: u32) -> String {
    let mut text = uuid(slot).map(|byte| format!("{byte:02x}")).concat();
    for position in [20, 16, 12, 8] {
        text.insert(position, '-');
    }
    text
}

/// Minor numbers need not follow the order of the bus, so these do not.
pub fn minor(slot: u32) -> u32 {
    slot ^ 3
}

/// A link's number at its far end.
pub fn far_link(link: u32) -> u32 {
    40 + link
}
