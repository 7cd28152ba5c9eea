//! The ioctls of the NVIDIA kernel driver's resource manager. They need no privilege and no CUDA
//! context.
//!
//! The interface is not stable. The layouts here were checked against open-gpu-kernel-modules 525
//! to 595.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use gputopo_shared::ids::pci_address::PciAddress;

use super::refusal::Refusal;
use crate::sources::bytes::{u8_at, u32_at};

const CARD_INFO: u32 = 200;
const REGISTER_FD: u32 = 201;
const RM_CONTROL: u32 = 0x2a;
const RM_ALLOC: u32 = 0x2b;

const CARD_ENTRY_BYTES: usize = 72;
const MAX_CARDS: usize = 32;

/// The argument that RM_ALLOC and RM_CONTROL share. It begins with four words: the client, an
/// object, and two that differ between them.
mod request {
    pub const BYTES: usize = 32;
    /// An allocation answers with the new object's handle here.
    pub const NEW_HANDLE: usize = 8;
    pub const PARAMETERS_ADDRESS: usize = 16;
    pub const PARAMETERS_SIZE: usize = 24;
    pub const STATUS: usize = 28;
}

const STATUS_OK: u32 = 0;

/// Up to this release an allocation had no field for its parameters' size, and its status stood
/// in that place.
const LAST_BRANCH_WITH_SHORT_ALLOCATION: u32 = 530;

/// The driver's name for an object that a client has allocated.
pub type Handle = u32;

/// As a client or a parent, this means none. As a new object's handle, it lets the driver choose.
pub const NO_HANDLE: Handle = 0;

/// A block of parameters that has `size` bytes: first `words`, and then zeros.
pub fn block(size: usize, words: &[u32]) -> Vec<u8> {
    let mut block: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    block.resize(size, 0);
    block
}

/// An entry in the driver's list of GPUs.
pub struct Card {
    /// The driver does not fill in the function.
    pub address: PciAddress,
    pub gpu_id: u32,
    /// The number in the name of its device file.
    pub minor: u32,
}

impl Card {
    /// Reads an `nv_ioctl_card_info_t`. `None` for one that is not in use.
    fn parse(entry: &[u8]) -> Option<Self> {
        const IS_VALID: usize = 0;
        const DOMAIN: usize = 4;
        const BUS: usize = 8;
        const SLOT: usize = 9;
        const GPU_ID: usize = 16;
        const MINOR: usize = 56;
        if u8_at(entry, IS_VALID)? == 0 {
            return None;
        }
        Some(Self {
            address: PciAddress::new(
                u32_at(entry, DOMAIN)?,
                u8_at(entry, BUS)?.into(),
                u8_at(entry, SLOT)?.into(),
            )?,
            gpu_id: u32_at(entry, GPU_ID)?,
            minor: u32_at(entry, MINOR)?,
        })
    }
}

/// `/dev/nvidiactl`, opened. Closing it frees all that was allocated through it.
pub struct ControlFile {
    file: File,
    allocation_status_offset: usize,
}

impl ControlFile {
    pub fn new(file: File, driver_version: &str) -> Self {
        let allocation_status_offset = match branch_of(driver_version) {
            Some(..=LAST_BRANCH_WITH_SHORT_ALLOCATION) => request::PARAMETERS_SIZE,
            _ => request::STATUS,
        };
        Self {
            file,
            allocation_status_offset,
        }
    }

    pub fn cards(&self) -> Result<Vec<Card>, Refusal> {
        let mut list = vec![0; CARD_ENTRY_BYTES * MAX_CARDS];
        ioctl(&self.file, CARD_INFO, &mut list)?;
        let entries = list.chunks_exact(CARD_ENTRY_BYTES);
        Ok(entries.filter_map(Card::parse).collect())
    }

    /// Ties a GPU's own device file to this one, which lets our clients use that GPU.
    pub fn register(&self, gpu_file: &File) -> Result<(), Refusal> {
        let mut descriptor = self.file.as_raw_fd().to_ne_bytes();
        ioctl(gpu_file, REGISTER_FD, &mut descriptor)
    }

    /// Allocates an object of a class below `parent`.
    pub fn allocate(
        &self,
        client: Handle,
        parent: Handle,
        class: u32,
        mut parameters: Vec<u8>,
    ) -> Result<Handle, Refusal> {
        let words = [client, parent, NO_HANDLE, class];
        let reply = self.send(RM_ALLOC, words, &mut parameters)?;
        reply.check_status_at(self.allocation_status_offset)?;
        Ok(reply.word_at(request::NEW_HANDLE))
    }

    /// Sends a command to an object, and gives its parameters back as the driver filled them.
    pub fn control(
        &self,
        client: Handle,
        object: Handle,
        command: u32,
        mut parameters: Vec<u8>,
    ) -> Result<Vec<u8>, Refusal> {
        const NO_FLAGS: u32 = 0;
        let words = [client, object, command, NO_FLAGS];
        let reply = self.send(RM_CONTROL, words, &mut parameters)?;
        reply.check_status_at(request::STATUS)?;
        Ok(parameters)
    }

    fn send(&self, number: u32, words: [u32; 4], parameters: &mut [u8]) -> Result<Reply, Refusal> {
        let mut argument = block(request::BYTES, &words);
        if !parameters.is_empty() {
            let address = parameters.as_mut_ptr().expose_provenance() as u64;
            let size = parameters.len() as u32;
            argument[request::PARAMETERS_ADDRESS..request::PARAMETERS_SIZE]
                .copy_from_slice(&address.to_ne_bytes());
            argument[request::PARAMETERS_SIZE..request::STATUS]
                .copy_from_slice(&size.to_ne_bytes());
        }
        ioctl(&self.file, number, &mut argument)?;
        Ok(Reply(argument))
    }
}

/// The argument of a request, as the driver left it.
struct Reply(Vec<u8>);

impl Reply {
    fn word_at(&self, offset: usize) -> u32 {
        u32_at(&self.0, offset).unwrap_or(u32::MAX)
    }

    fn check_status_at(&self, offset: usize) -> Result<(), Refusal> {
        match self.word_at(offset) {
            STATUS_OK => Ok(()),
            status => Err(Refusal::of_status(status)),
        }
    }
}

/// The branch of version `580.95.05` is 580.
fn branch_of(driver_version: &str) -> Option<u32> {
    driver_version.split('.').next()?.parse().ok()
}

/// Any address inside `argument` must lead to memory that the driver may write.
#[allow(unsafe_code)]
fn ioctl(file: &File, number: u32, argument: &mut [u8]) -> Result<(), Refusal> {
    // This is the kernel's `_IOWR('F', number, size)`, for a size that is known only at run time.
    const READ_AND_WRITE: u32 = 3 << 30;
    const NVIDIA_TYPE: u32 = (b'F' as u32) << 8;
    const SIZE_SHIFT: u32 = 16;
    let request = READ_AND_WRITE | (argument.len() as u32) << SIZE_SHIFT | NVIDIA_TYPE | number;

    // SAFETY: the request carries the argument's size, and the driver writes no more. The only
    // address inside comes from `send`, which holds that block mutably meanwhile.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument.as_mut_ptr()) };
    if result < 0 {
        return Err(Refusal::System(io::Error::last_os_error()));
    }
    Ok(())
}
