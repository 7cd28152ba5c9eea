//! The bit error rates of NVLink 5.

use gputopo_proto::v1::Link;
use gputopo_shared::topology::wiring::is_up;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER;

use super::raw::Gpu;

/// The exponent by which the driver says that it has counted no error.
const NO_ERRORS_EXPONENT: u8 = 255;

/// Gives each link that is up its rate. A link whose read fails keeps the rate that it had.
pub fn update(gpu: Gpu, links: &mut [Link]) {
    let mut measured: Vec<&mut Link> = links.iter_mut().filter(|link| is_up(link)).collect();
    if measured.is_empty() {
        return;
    }
    let indexes: Vec<u32> = measured.iter().map(|link| link.index).collect();
    let readings = gpu.field_of_links(NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER, &indexes);
    for (link, reading) in measured.iter_mut().zip(readings.unwrap_or_default()) {
        if let Ok(packed) = reading {
            link.bit_error_rate = decode(packed);
        }
    }
}

/// The lowest byte is a negative power of ten, and the four bits above it are the mantissa.
fn decode(packed: u64) -> Option<f64> {
    let [exponent, upper, ..] = packed.to_le_bytes();
    let mantissa = upper & 0xf;
    if mantissa == 0 || exponent == NO_ERRORS_EXPONENT {
        return None;
    }
    Some(f64::from(mantissa) / 10_f64.powi(exponent.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_mantissa_and_an_exponent() {
        assert_eq!(
            [0xfff, 0, 0x10c, 0x309].map(decode),
            [None, None, Some(1e-12), Some(3e-9)]
        );
    }
}
