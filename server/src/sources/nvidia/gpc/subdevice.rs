//! The chain of objects through which the resource manager is asked about one GPU: a client, a
//! device below it, and a subdevice below that.

use std::fs::File;
use std::path::Path;

use gputopo_proto::v1::{Aspect, Cause, Device, Problem};

use super::refusal::Refusal;
use super::resource_manager::{Card, ControlFile, Handle, NO_HANDLE, block};
use crate::sources::bytes::{field, gpu_uuid, u32_at};
use crate::sources::notes::{file_problem, problem};

const CLIENT_CLASS: u32 = 0x41;
const DEVICE_CLASS: u32 = 0x80;
const DEVICE_PARAMETER_BYTES: usize = 56;
const SUBDEVICE_CLASS: u32 = 0x2080;
const SUBDEVICE_PARAMETER_BYTES: usize = 4;

/// One GPU, ready for controls. Dropping it closes its files, which frees the objects.
pub struct Subdevice {
    client: Client,
    /// The driver refuses a process that does not hold the GPU's own file open.
    _gpu_file: File,
    handle: Handle,
}

impl Subdevice {
    pub fn open(dev_root: &Path, gpu: &Device) -> Result<Self, Problem> {
        let client = Client::open(dev_root, &gpu.driver_version)?;
        let card = client.find_card(&gpu.pci_address)?;
        let gpu_file = open_device_file(&dev_root.join(format!("nvidia{}", card.minor)))?;
        client
            .file
            .register(&gpu_file)
            .map_err(|refusal| refusal.into_problem("registration"))?;
        let subdevice = Self {
            handle: client.allocate_subdevice(&card)?,
            client,
            _gpu_file: gpu_file,
        };
        subdevice.ensure_uuid_is(&gpu.uuid)?;
        Ok(subdevice)
    }

    /// Sends a command, and gives its parameters back as the driver filled them.
    pub fn control(&self, command: u32, parameters: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        self.client.control(self.handle, command, parameters)
    }

    /// Guards against describing one GPU with the layout of another.
    fn ensure_uuid_is(&self, expected: &str) -> Result<(), Problem> {
        const GPU_GET_GID_INFO: u32 = 0x2080_014a;
        const PARAMETER_BYTES: usize = 268;
        const FIRST_ID: u32 = 0;
        const AS_BINARY: u32 = 2;
        const UUID_OFFSET: usize = 12;

        let parameters = block(PARAMETER_BYTES, &[FIRST_ID, AS_BINARY]);
        let reply = self
            .control(GPU_GET_GID_INFO, parameters)
            .map_err(|refusal| refusal.into_problem("UUID"))?;
        let uuid = field(&reply, UUID_OFFSET).map(gpu_uuid);
        if uuid.as_deref() != Some(expected) {
            let detail = "the NVIDIA driver and NVML disagree on this GPU's UUID";
            return Err(problem(Aspect::Gpc, Cause::Malformed, detail));
        }
        Ok(())
    }
}

/// The object that owns all the others.
struct Client {
    file: ControlFile,
    handle: Handle,
}

/// The numbers by which a GPU's objects are allocated. They are neither its minor nor its index.
struct Instances {
    device: u32,
    subdevice: u32,
}

impl Client {
    fn open(dev_root: &Path, driver_version: &str) -> Result<Self, Problem> {
        let file = open_device_file(&dev_root.join("nvidiactl"))?;
        let file = ControlFile::new(file, driver_version);
        let handle = file
            .allocate(NO_HANDLE, NO_HANDLE, CLIENT_CLASS, Vec::new())
            .map_err(|refusal| refusal.into_problem("new client"))?;
        Ok(Self { file, handle })
    }

    fn find_card(&self, pci_address: &str) -> Result<Card, Problem> {
        let cards = self.file.cards();
        let cards = cards.map_err(|refusal| refusal.into_problem("card list"))?;
        if let Ok(wanted) = pci_address.parse()
            && let Some(card) = cards
                .into_iter()
                .find(|card| card.address.same_device(wanted))
        {
            return Ok(card);
        }
        let detail = "the NVIDIA driver lists no card at this address";
        Err(problem(Aspect::Gpc, Cause::NotFound, detail))
    }

    fn allocate_subdevice(&self, card: &Card) -> Result<Handle, Problem> {
        let instances = self
            .instances_of(card)
            .map_err(|refusal| refusal.into_problem("device number"))?;

        let parameters = block(DEVICE_PARAMETER_BYTES, &[instances.device, self.handle]);
        let device = self
            .file
            .allocate(self.handle, self.handle, DEVICE_CLASS, parameters)
            .map_err(|refusal| refusal.into_problem("new device"))?;

        let parameters = block(SUBDEVICE_PARAMETER_BYTES, &[instances.subdevice]);
        self.file
            .allocate(self.handle, device, SUBDEVICE_CLASS, parameters)
            .map_err(|refusal| refusal.into_problem("new subdevice"))
    }

    fn instances_of(&self, card: &Card) -> Result<Instances, Refusal> {
        const GPU_GET_ID_INFO_V2: u32 = 0x205;
        const PARAMETER_BYTES: usize = 32;
        const DEVICE_OFFSET: usize = 8;
        const SUBDEVICE_OFFSET: usize = 12;

        let parameters = block(PARAMETER_BYTES, &[card.gpu_id]);
        let reply = self.control(self.handle, GPU_GET_ID_INFO_V2, parameters)?;
        Ok(Instances {
            device: u32_at(&reply, DEVICE_OFFSET).unwrap_or(0),
            subdevice: u32_at(&reply, SUBDEVICE_OFFSET).unwrap_or(0),
        })
    }

    fn control(
        &self,
        object: Handle,
        command: u32,
        parameters: Vec<u8>,
    ) -> Result<Vec<u8>, Refusal> {
        self.file.control(self.handle, object, command, parameters)
    }
}

fn open_device_file(path: &Path) -> Result<File, Problem> {
    let file = File::options().read(true).write(true).open(path);
    file.map_err(|error| file_problem(Aspect::Gpc, path, &error))
}
