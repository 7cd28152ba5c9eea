//! Stand-ins for the vendors' libraries. See README.md.
//!
//! Every function here is called through the C ABI, with the pointers that its header asks for.
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod amdsmi;
mod cuda;
mod kernel;
mod nvml;
mod scenario;

/// Memory that a caller handed us.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out(*mut u8);

impl Out {
    /// Writes a value at a byte offset, and gives the status for success.
    fn put<T>(self, offset: usize, value: T) -> u32 {
        unsafe { self.0.add(offset).cast::<T>().write_unaligned(value) };
        0
    }

    fn get<T>(self, offset: usize) -> T {
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    fn text(self, offset: usize, text: &str) -> u32 {
        text.bytes().chain([0]).zip(offset..).map(|(byte, at)| self.put(at, byte)).sum()
    }
}
