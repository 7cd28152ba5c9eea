//! A stand-in for NVIDIA's kernel driver, to be loaded with `LD_PRELOAD`. See ../README.md.
//!
//! Structs are written by byte offset. The offsets are those of open-gpu-kernel-modules 535, 550
//! and 555, and a control's size tells those releases apart.
#![allow(clippy::missing_safety_doc)]

mod controls;
mod events;
mod ioctl;
mod libc_hooks;
mod lock;
mod objects;
pub mod scenario;
mod tree;

/// Memory that a caller handed us.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out(pub *mut u8);

impl Out {
    /// Writes a value at a byte offset, and gives the status for success.
    pub fn put<T>(self, offset: usize, value: T) -> u32 {
        unsafe { self.0.add(offset).cast::<T>().write_unaligned(value) };
        0
    }

    pub fn get<T>(self, offset: usize) -> T {
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    /// Writes a C string, and gives the status for success.
    pub fn text(self, offset: usize, text: &str) -> u32 {
        text.bytes()
            .chain([0])
            .zip(offset..)
            .map(|(byte, at)| self.put(at, byte))
            .sum()
    }

    /// The struct that starts at an offset within this one.
    pub fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }
}

/// The statuses of the resource manager, which is the driver's core.
mod status {
    pub const OK: u32 = 0;
    pub const GPU_IS_LOST: u32 = 0x0f;
    pub const NO_PERMISSION: u32 = 0x1b;
    /// Also the answer to parameters of the wrong size.
    pub const BAD_ARGUMENT: u32 = 0x1f;
    pub const NOT_SUPPORTED: u32 = 0x56;
    pub const NOT_FOUND: u32 = 0x57;
}
