//! Which NVLink generation a GPU has.

use gputopo_proto::v1::NvlinkVersion::{self, *};

/// Each version, with its code in NVML's enum and in the kernel driver. Older libraries pass the
/// kernel's code through, so that 7 is 4.0 on one driver and 5.0 on another.
const CODES: [(NvlinkVersion, u32, u32); 8] = [
    (V10, 1, 1),
    (V20, 2, 2),
    (V22, 3, 4),
    (V30, 4, 5),
    (V31, 5, 6),
    (V40, 6, 7),
    (V50, 7, 8),
    (V60, 8, 9),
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

/// The generation that an architecture settles alone. Ampere has two.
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
    let mut readings = CODES
        .iter()
        .filter(|(version, nvml, kernel)| {
            [*nvml, *kernel].contains(&raw) && [Unspecified, *version].contains(&expected)
        })
        .map(|row| row.0);
    match (readings.next(), readings.next()) {
        (Some(only), None) => only,
        _ => Unspecified,
    }
}

/// A version's code in NVML's enum.
pub fn nvml_code(version: NvlinkVersion) -> Option<u32> {
    CODES.iter().find(|row| row.0 == version).map(|row| row.1)
}

/// Such as `4.0`.
pub fn version_name(version: NvlinkVersion) -> Option<String> {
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
