//! Which NVLink generation a GPU has.

use gputopo_proto::v1::NvlinkVersion::{self, Unspecified, V10, V20, V22, V30, V31, V40, V50, V60};

/// The two numbers that stand for a version. Older libraries pass the kernel driver's through, so
/// that 7 means 4.0 on one driver and 5.0 on another.
struct Codes {
    version: NvlinkVersion,
    in_nvml: u32,
    in_kernel: u32,
}

#[rustfmt::skip]
const CODES: &[Codes] = &[
    Codes { version: V10, in_nvml: 1, in_kernel: 1 },
    Codes { version: V20, in_nvml: 2, in_kernel: 2 },
    Codes { version: V22, in_nvml: 3, in_kernel: 4 },
    Codes { version: V30, in_nvml: 4, in_kernel: 5 },
    Codes { version: V31, in_nvml: 5, in_kernel: 6 },
    Codes { version: V40, in_nvml: 6, in_kernel: 7 },
    Codes { version: V50, in_nvml: 7, in_kernel: 8 },
    Codes { version: V60, in_nvml: 8, in_kernel: 9 },
];

/// The generation that GPUs of a compute capability have, if they have NVLink at all.
pub fn version_of_chip(compute_capability: (u32, u32)) -> NvlinkVersion {
    match compute_capability {
        (6, _) => V10,
        (7, 0) => V20,
        (7, 5) => V22,
        (8, 0) => V30,
        (8, 6) => V31,
        (9, _) => V40,
        (10, 0 | 3) => V50,
        _ => Unspecified,
    }
}

/// The generation that all GPUs of an architecture have. Ampere has two, and so gives none.
pub fn version_of_architecture(architecture: &str) -> NvlinkVersion {
    match architecture {
        "pascal" => V10,
        "volta" => V20,
        "turing" => V22,
        "hopper" => V40,
        "blackwell" => V50,
        "rubin" => V60,
        _ => Unspecified,
    }
}

/// Decodes the driver's code. `expected` is what the chip should have, if known. A code that
/// contradicts it, or that stays ambiguous without it, gives no version.
pub fn decode_version(raw: u32, expected: NvlinkVersion) -> NvlinkVersion {
    let mut candidates = CODES
        .iter()
        .filter(|codes| raw == codes.in_nvml || raw == codes.in_kernel)
        .map(|codes| codes.version)
        .filter(|&version| expected == Unspecified || version == expected);
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => only,
        _ => Unspecified,
    }
}

/// A version's code in NVML's enum.
pub fn nvml_code(version: NvlinkVersion) -> Option<u32> {
    let codes = CODES.iter().find(|codes| codes.version == version)?;
    Some(codes.in_nvml)
}

/// A version as people write it, such as `4.0`.
pub fn version_name(version: NvlinkVersion) -> Option<String> {
    // The API numbers each version by its tenths.
    let tenths = version as i32;
    (version != Unspecified).then(|| format!("{}.{}", tenths / 10, tenths % 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chip_settles_which_coding_a_driver_uses() {
        for (raw, chip, expected) in [
            (6, (9, 0), V40),
            (7, (9, 0), V40),
            (7, (10, 0), V50),
            (8, (10, 3), V50),
            (4, (8, 0), V30),
            (5, (8, 0), V30),
            (5, (8, 6), V31),
            (2, (0, 0), V20),
        ] {
            assert_eq!(
                decode_version(raw, version_of_chip(chip)),
                expected,
                "{raw} on {chip:?}"
            );
        }
        assert_eq!(decode_version(8, version_of_architecture("rubin")), V60);
    }

    #[test]
    fn doubt_gives_no_version() {
        for (raw, expected) in [
            (0, V40),
            (0xff, V40),
            (42, Unspecified),
            (4, V40),
            (7, Unspecified),
        ] {
            assert_eq!(decode_version(raw, expected), Unspecified, "{raw}");
        }
    }
}
