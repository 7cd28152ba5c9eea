//! Reads the fields of C structs that are held as bytes. A field past the end is absent.

use std::ffi::CStr;

pub fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> Option<[u8; SIZE]> {
    bytes.get(offset..)?.first_chunk().copied()
}

pub fn u8_at(bytes: &[u8], offset: usize) -> Option<u8> {
    bytes.get(offset).copied()
}

pub fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    field(bytes, offset).map(u16::from_ne_bytes)
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    field(bytes, offset).map(u32::from_ne_bytes)
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    field(bytes, offset).map(u64::from_ne_bytes)
}

/// The positions of the bits that are set, lowest first.
pub fn set_bits(mask: u64) -> impl Iterator<Item = u32> {
    (0..u64::BITS).filter(move |position| mask >> position & 1 == 1)
}

/// The text in a `char` array, which need not end in NUL.
pub fn c_text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    String::from_utf8_lossy(text).trim().to_owned()
}

/// A UUID as NVIDIA's tools print it.
pub fn gpu_uuid(bytes: [u8; 16]) -> String {
    format!("GPU-{}", uuid::Uuid::from_bytes(bytes))
}
