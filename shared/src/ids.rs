//! The names of GPUs and other devices, and sets of them.
#![deny(missing_docs)]

pub mod gpu_set;
pub mod id_set;
pub mod pci_address;
pub mod selector;
