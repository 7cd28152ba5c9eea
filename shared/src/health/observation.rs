//! A finding in the making.

use gputopo_proto::v1::{
    Device, Effect, Finding, Gap, GpuIdentity, Severity, Subject, SubjectKind,
};

use super::catalogue::Code;
use crate::ids::gpu_set::GpuSet;

/// What a rule has seen. It is about the whole node until one of the `on_` methods narrows it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Observation {
    fault: Fault,
    gpus: GpuSet,
}

/// The part of an observation that several GPUs can share.
#[derive(Clone, Debug, PartialEq)]
struct Fault {
    code: Code,
    severity: Severity,
    message: String,
    subject: Subject,
    effect: Effect,
    gap: Option<Gap>,
    xid: Option<u32>,
}

impl Observation {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        let fault = Fault {
            code,
            severity,
            message: message.into(),
            subject: Subject {
                kind: SubjectKind::Node.into(),
                ..Subject::default()
            },
            effect: code.usual_effect(severity),
            gap: None,
            xid: None,
        };
        Self {
            fault,
            gpus: GpuSet::NONE,
        }
    }

    pub fn warn(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Warn, code, message)
    }

    pub fn unknown(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Unknown, code, message)
    }

    pub fn fail(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Fail, code, message)
    }

    pub fn on_gpu(self, gpu: &Device) -> Self {
        self.on_gpus(GpuSet::only(gpu.index))
    }

    pub fn on_gpus(mut self, gpus: GpuSet) -> Self {
        self.fault.subject.set_kind(SubjectKind::Gpu);
        Self { gpus, ..self }
    }

    pub fn on_links(self, gpu: &Device, links: impl IntoIterator<Item = u32>) -> Self {
        let mut narrowed = self.on_gpu(gpu);
        narrowed.fault.subject.set_kind(SubjectKind::Link);
        narrowed.fault.subject.links = links.into_iter().collect();
        narrowed
    }

    /// With no `port`, it is about all ports of the NIC.
    pub fn on_nic(mut self, nic: &str, port: Option<u32>, served: GpuSet) -> Self {
        self.fault.subject.set_kind(SubjectKind::NicPort);
        self.fault.subject.nic = nic.into();
        self.fault.subject.port = port;
        self.gpus = served;
        self
    }

    /// Replaces the effect that the catalogue gives its code.
    pub fn with_effect(mut self, effect: Effect) -> Self {
        self.fault.effect = effect;
        self
    }

    /// For a failure whose code is usually harmless.
    pub fn ruling_out_all_jobs(self) -> Self {
        self.with_effect(Effect::NoJobs)
    }

    pub fn with_gap(mut self, gap: Gap) -> Self {
        self.fault.gap = Some(gap);
        self
    }

    pub fn with_xid(mut self, xid: u32) -> Self {
        self.fault.xid = Some(xid);
        self
    }

    /// Whether [`Self::into_finding`] needs the node's GPUs.
    pub fn names_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }

    /// Adds it to a list. The same fault on several GPUs is one entry.
    pub(super) fn merge_into(self, list: &mut Vec<Self>) {
        match list.iter_mut().find(|other| other.fault == self.fault) {
            Some(same) => same.gpus |= self.gpus,
            None => list.push(self),
        }
    }

    /// `devices` are all of the node's GPUs.
    pub fn into_finding(self, devices: &[Device]) -> Finding {
        let Self { fault, gpus } = self;
        let concerned = devices.iter().filter(|gpu| gpus.contains(gpu.index));
        let gpu_identities: Vec<GpuIdentity> = concerned.map(identity).collect();
        let pci_address = match &gpu_identities[..] {
            [only] if fault.subject.kind() != SubjectKind::NicPort => only.pci_address.clone(),
            _ => String::new(),
        };
        Finding {
            node: String::new(),
            severity: fault.severity.into(),
            code: fault.code.name().into(),
            message: fault.message,
            expected: fault.code.expected().into(),
            action: fault.code.action().into(),
            gpus: gpus.iter().collect(),
            pci_address,
            subject: Some(fault.subject),
            effect: fault.effect.into(),
            since_unix_ms: None,
            gpu_identities,
            xid: fault.xid,
            gap: fault.gap.map(i32::from),
            occurrences: 0,
        }
    }
}

/// The names of a GPU.
pub fn identity(gpu: &Device) -> GpuIdentity {
    GpuIdentity {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        pci_address: gpu.pci_address.clone(),
        serial: gpu.serial.clone(),
        module_id: gpu.module_id,
    }
}
