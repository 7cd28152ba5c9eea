//! A client of the NVIDIA kernel driver's resource manager. It needs no privilege and no CUDA
//! context. The layouts are those of open-gpu-kernel-modules 525 to 595.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, path::Path};

use gputopo_proto::v1::{Cause, Device, Problem};
use gputopo_shared::ids::pci_address::PciAddress;

use super::gpc_problem;
use crate::sources::bytes::{gpu_uuid, u32_at};
use crate::sources::notes::io_cause;

const CARD_INFO: u32 = 200;
const REGISTER_FD: u32 = 201;
const RM_CONTROL: u32 = 0x2a;
const RM_ALLOC: u32 = 0x2b;

const CLIENT_CLASS: u32 = 0x41;
const DEVICE_CLASS: u32 = 0x80;
const SUBDEVICE_CLASS: u32 = 0x2080;

const GPU_GET_ID_INFO_V2: u32 = 0x205;
const GPU_GET_GID_INFO: u32 = 0x2080_014a;

const CARD_ENTRY_BYTES: usize = 72;
const MAX_CARDS: usize = 32;

/// The status for a parameter block of another driver version's size.
pub const WRONG_SIZE: u32 = 0x1f;
/// The same, from the driver's second check of the size.
pub const WRONG_STRUCT: u32 = 0x3a;

/// Until this release an allocation had no field for its parameters' size, and its status stood there.
const LAST_BRANCH_WITH_SHORT_ALLOCATION: u32 = 530;

pub enum Refusal {
    Status(u32),
    System(io::Error),
}

impl Refusal {
    pub fn into_problem(self, what: &str) -> Problem {
        let (cause, answer) = match self {
            Self::System(error) => (io_cause(&error), error.to_string()),
            Self::Status(0x0f) => (Cause::GpuLost, "the GPU is lost".into()),
            Self::Status(0x1b) => (Cause::NoPermission, "no permission".into()),
            Self::Status(WRONG_SIZE | WRONG_STRUCT) => (
                Cause::NotSupported,
                "no known layout fits this driver".into(),
            ),
            Self::Status(0x56) => (Cause::NotSupported, "not supported".into()),
            Self::Status(0x57) => (Cause::NotSupported, "unavailable under MIG".into()),
            Self::Status(status) => (Cause::Failed, format!("status {status:#x}")),
        };
        gpc_problem(cause, format!("NVIDIA driver, {what}: {answer}"))
    }
}

/// `size` bytes that begin with `words`.
pub fn block(size: usize, words: &[u32]) -> Vec<u8> {
    let mut block: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    block.resize(size, 0);
    block
}

/// Any address inside `argument` must lead to memory that the driver may write.
#[allow(unsafe_code)]
fn ioctl(file: &File, number: u32, argument: &mut [u8]) -> Result<(), Refusal> {
    const READ_WRITE: u32 = 3 << 30;
    let request = READ_WRITE | (argument.len() as u32) << 16 | u32::from(b'F') << 8 | number;
    // SAFETY: the request carries the argument's size, and the driver writes no more. The only
    // address inside comes from `call`, which holds that block mutably meanwhile.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument.as_mut_ptr()) };
    if result < 0 {
        Err(Refusal::System(io::Error::last_os_error()))
    } else {
        Ok(())
    }
}

/// The driver's control file.
struct Control {
    file: File,
    allocation_status_offset: usize,
}

impl Control {
    const STATUS_OFFSET: usize = 28;
    const SIZE_OFFSET: usize = 24;

    fn new(file: File, driver_version: &str) -> Self {
        let branch = driver_version
            .split('.')
            .next()
            .and_then(|branch| branch.parse::<u32>().ok());
        let is_short = branch.is_some_and(|branch| branch <= LAST_BRANCH_WITH_SHORT_ALLOCATION);
        Self {
            file,
            allocation_status_offset: if is_short {
                Self::SIZE_OFFSET
            } else {
                Self::STATUS_OFFSET
            },
        }
    }

    /// RM_ALLOC and RM_CONTROL share a shape: four words, then the parameters' address and size, then
    /// a status. Gives the third word, which is the new handle after an allocation.
    fn call(&self, number: u32, words: [u32; 4], parameters: &mut [u8]) -> Result<u32, Refusal> {
        let mut argument = block(32, &words);
        if !parameters.is_empty() {
            let address = parameters.as_mut_ptr().expose_provenance() as u64;
            argument[16..Self::SIZE_OFFSET].copy_from_slice(&address.to_ne_bytes());
            argument[Self::SIZE_OFFSET..Self::STATUS_OFFSET]
                .copy_from_slice(&(parameters.len() as u32).to_ne_bytes());
        }
        ioctl(&self.file, number, &mut argument)?;
        let status_offset = if number == RM_ALLOC {
            self.allocation_status_offset
        } else {
            Self::STATUS_OFFSET
        };
        match (u32_at(&argument, status_offset), u32_at(&argument, 8)) {
            (Some(0), Some(handle)) => Ok(handle),
            (status, _) => Err(Refusal::Status(status.unwrap_or(u32::MAX))),
        }
    }
}

/// One GPU, ready for controls. Closing the files frees all that was allocated.
pub struct Subdevice {
    control: Control,
    /// The driver refuses a process that does not hold the GPU's own file open.
    _gpu_file: File,
    client: u32,
    handle: u32,
}

impl Subdevice {
    pub fn open(dev_root: &Path, gpu: &Device) -> Result<Self, Problem> {
        let open = |name: &str| {
            let path = dev_root.join(name);
            let file = File::options().read(true).write(true).open(&path);
            file.map_err(|error| {
                gpc_problem(io_cause(&error), format!("{}: {error}", path.display()))
            })
        };
        let during = |what: &'static str| move |refusal: Refusal| refusal.into_problem(what);
        let control = Control::new(open("nvidiactl")?, &gpu.driver_version);
        let client = control
            .call(RM_ALLOC, [0, 0, 0, CLIENT_CLASS], &mut [])
            .map_err(during("new client"))?;

        let mut cards = vec![0; CARD_ENTRY_BYTES * MAX_CARDS];
        ioctl(&control.file, CARD_INFO, &mut cards).map_err(during("card list"))?;
        let (gpu_id, minor) = find_card(&cards, &gpu.pci_address).ok_or_else(|| {
            gpc_problem(
                Cause::NotFound,
                "the NVIDIA driver lists no card at this address",
            )
        })?;
        let gpu_file = open(&format!("nvidia{minor}"))?;
        ioctl(
            &gpu_file,
            REGISTER_FD,
            &mut control.file.as_raw_fd().to_ne_bytes(),
        )
        .map_err(during("registration"))?;

        let mut ids = block(32, &[gpu_id]);
        control
            .call(
                RM_CONTROL,
                [client, client, GPU_GET_ID_INFO_V2, 0],
                &mut ids,
            )
            .map_err(during("device number"))?;
        let instance = |offset| u32_at(&ids, offset).unwrap_or(0);
        let device = control
            .call(
                RM_ALLOC,
                [client, client, 0, DEVICE_CLASS],
                &mut block(56, &[instance(8), client]),
            )
            .map_err(during("new device"))?;
        let handle = control
            .call(
                RM_ALLOC,
                [client, device, 0, SUBDEVICE_CLASS],
                &mut block(4, &[instance(12)]),
            )
            .map_err(during("new subdevice"))?;
        let subdevice = Self {
            control,
            _gpu_file: gpu_file,
            client,
            handle,
        };

        const BINARY: u32 = 2;
        let reply = subdevice
            .control(GPU_GET_GID_INFO, block(268, &[0, BINARY]))
            .map_err(during("UUID"))?;
        if reply[12..]
            .first_chunk()
            .map(|uuid| gpu_uuid(*uuid))
            .as_ref()
            != Some(&gpu.uuid)
        {
            return Err(gpc_problem(
                Cause::Malformed,
                "the NVIDIA driver and NVML disagree on this GPU's UUID",
            ));
        }
        Ok(subdevice)
    }

    /// Sends a command, and gives its parameters back as the driver filled them.
    pub fn control(&self, command: u32, mut parameters: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        self.control.call(
            RM_CONTROL,
            [self.client, self.handle, command, 0],
            &mut parameters,
        )?;
        Ok(parameters)
    }
}

/// The driver's id and minor number for the card at an address.
fn find_card(cards: &[u8], pci_address: &str) -> Option<(u32, u32)> {
    let wanted: PciAddress = pci_address.parse().ok()?;
    let address = |card: &[u8]| PciAddress::new(u32_at(card, 4)?, card[8].into(), card[9].into());
    let is_wanted = |card: &&[u8]| {
        card[0] != 0 && address(card).is_some_and(|address| address.same_device(wanted))
    };
    let card = cards.chunks_exact(CARD_ENTRY_BYTES).find(is_wanted)?;
    u32_at(card, 16).zip(u32_at(card, 56))
}
