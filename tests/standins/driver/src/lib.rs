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
pub mod machine;
mod objects;
pub mod out;
pub mod scenario;
mod status;
mod tree;
