//! What AMD's PCI device ids stand for.

/// The ids that Instinct GPUs have inside a virtual machine.
const VIRTUAL_FUNCTIONS: [u32; 8] = [
    0x7410, 0x74b5, 0x74b6, 0x74b9, 0x74bc, 0x74bd, 0x75b0, 0x75b3,
];

pub fn is_virtual_function(device_id: u32) -> bool {
    VIRTUAL_FUNCTIONS.contains(&device_id)
}

pub fn is_instinct_on_bare_metal(device_id: u32) -> bool {
    instinct(device_id).is_some() && !is_virtual_function(device_id)
}

/// The name that an Instinct is sold under. A slash parts two models that share an id.
fn instinct(device_id: u32) -> Option<&'static str> {
    Some(match device_id {
        0x738c => "MI100",
        0x7408 => "MI250X",
        0x740c => "MI250X/MI250",
        0x740f | 0x7410 => "MI210",
        0x74a0 => "MI300A",
        0x74a1 | 0x74a9 | 0x74b5 | 0x74bd => "MI300X",
        0x74a2 | 0x74a8 | 0x74b6 | 0x74bc => "MI308X",
        0x74a5 | 0x74b9 => "MI325X",
        0x75a0 | 0x75b0 => "MI350X",
        0x75a3 | 0x75b3 => "MI355X",
        _ => return None,
    })
}

/// Cards of one chip differ by their PCI revision.
fn radeon(device_id: u32, revision: Option<u64>) -> Option<&'static str> {
    Some(match (device_id, revision) {
        (0x1586, Some(0xc1 | 0xc3 | 0xc6 | 0xd1)) => "8060S",
        (0x66af, _) => "VII",
        (0x687f, _) => "RX Vega",
        (0x73a1, _) => "Pro V620",
        (0x73a3, _) => "Pro W6800",
        (0x73a5, _) => "RX 6950 XT",
        (0x73af, _) | (0x73bf, Some(0xc0)) => "RX 6900 XT",
        (0x73bf, Some(0xc1)) => "RX 6800 XT",
        (0x73bf, Some(0xc3)) => "RX 6800",
        (0x7448 | 0x744a | 0x744b, _) => "Pro W7900",
        (0x7449 | 0x745e, _) => "Pro W7800",
        (0x744c, Some(0xc8)) => "RX 7900 XTX",
        (0x744c, Some(0xcc)) => "RX 7900 XT",
        (0x744c, Some(0xce)) => "RX 7900 GRE",
        (0x7460 | 0x7461, _) => "Pro V710",
        (0x7470, _) => "Pro W7700",
        (0x747e, Some(0xc8)) => "RX 7800 XT",
        (0x747e, Some(0xff)) => "RX 7700 XT",
        (0x7550, Some(0xc0)) => "RX 9070 XT",
        (0x7550, Some(0xc3)) => "RX 9070",
        (0x7551, Some(0xc0)) => "AI PRO R9700",
        (0x7590, Some(0xc0)) => "RX 9060 XT",
        _ => return None,
    })
}

/// The board's own name, unless that lacks the name that it is sold under: an MI355X calls itself
/// `MI355 OAM`. Radeons and virtual functions have no name of their own.
pub fn name(device_id: u32, revision: Option<u64>, own_name: Option<String>) -> String {
    if let Some(sold_as) = instinct(device_id) {
        return match own_name {
            Some(own) if sold_as.split('/').any(|model| own.contains(model)) => own,
            _ => format!("AMD Instinct {sold_as}"),
        };
    }
    own_name.unwrap_or_else(|| match radeon(device_id, revision) {
        Some(name) => format!("AMD Radeon {name}"),
        None => format!("AMD GPU {device_id:04x}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_of(device_id: u32, own_name: Option<&str>) -> String {
        name(device_id, Some(0xc8), own_name.map(String::from))
    }

    #[test]
    fn every_gpu_gets_a_name_that_finds_it() {
        let with_model = "AMD Instinct MI300X OAM";
        let without_model = "AMD Instinct MI355 OAM";
        assert_eq!(name_of(0x74a1, Some(with_model)), with_model);
        assert_eq!(name_of(0x75a3, Some(without_model)), "AMD Instinct MI355X");
        assert_eq!(name_of(0x75b3, None), "AMD Instinct MI355X");
        assert_eq!(name_of(0x744c, None), "AMD Radeon RX 7900 XTX");
        assert_eq!(name_of(0x7777, None), "AMD GPU 7777");
    }
}
