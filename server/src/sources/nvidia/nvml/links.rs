//! A GPU's NVLinks: which it has, whether they are up, and where they lead.
//!
//! NVML locks all GPUs once for each link whose state it gives. So states are read only when a
//! cheaper sign says that one has changed, and else once a minute.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gputopo_proto::v1::{
    Aspect, Cause, Device, FarEnd, Link, LinkKind, LinkState, LinkTelemetry, NvlinkVersion, Problem,
};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;
use gputopo_shared::topology::wiring::is_up;
use gputopo_shared::topology::{interconnect, nvlink};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::*;

use super::cause;
use super::link_counters::LinkCounters;
use super::raw::Gpu;
use super::schedule::Schedule;
use crate::sources::notes::Notes;

/// `NVML_NVLINK_MAX_LINKS` in the newest header.
const MOST_LINKS_KNOWN: u32 = 36;
const MEGABYTE: u64 = 1_000_000;
const FULL_READ_INTERVAL: Duration = Duration::from_secs(60);
const SWITCH_COUNT_INTERVAL: Duration = Duration::from_millis(1900);

pub struct Links {
    gpu: Gpu,
    /// The generation that the chip should have.
    expected_version: NvlinkVersion,
    /// What the driver says that the GPU has.
    count: Option<u32>,
    links: Vec<Link>,
    counters: LinkCounters,
    /// The links that had counters at the last poll.
    counting: BTreeSet<u32>,
    full_reads: Schedule,
    /// The driver's count of links to switches, which is a second sign of change.
    switch_count: Option<u64>,
    switch_count_read_at: Instant,
    /// What has failed since the last full read.
    problems: Vec<Problem>,
}

impl Links {
    pub fn find(gpu: Gpu, architecture: &str, gpu_index: u32) -> Self {
        let expected_version = expected_version(gpu, architecture);
        let mut links = Self {
            gpu,
            expected_version,
            count: None,
            links: Vec::new(),
            counters: LinkCounters::new(gpu, expected_version, Vec::new()),
            counting: BTreeSet::new(),
            full_reads: Schedule::new(FULL_READ_INTERVAL, gpu_index),
            switch_count: None,
            switch_count_read_at: Instant::now(),
            problems: Vec::new(),
        };
        let mut notes = Notes::new(Aspect::Links);
        links.count = notes.call("link count", read_count(gpu));
        links.discover(&mut notes);
        links.finish_full_read(notes);
        links
    }

    pub fn sample(&mut self, notes: &mut Notes) -> Vec<LinkTelemetry> {
        self.counters.sample(notes)
    }

    pub fn add_to(&self, device: &mut Device) {
        device.links.clone_from(&self.links);
        device.problems.extend(self.problems.iter().cloned());
    }

    /// Brings the links up to date, as cheaply as it can.
    pub fn update(&mut self) {
        // With no link there is no counter to watch.
        let has_gained_links = || self.links.is_empty() && read_count(self.gpu).ok() > self.count;
        if self.full_reads.is_due() || has_gained_links() {
            return self.read_in_full();
        }
        let suspects = self.suspects();
        let mut notes = Notes::new(Aspect::Links);
        self.read(&suspects, &mut notes);
        if notes.has_failures() && self.problems.is_empty() {
            self.problems = notes.problems;
            self.full_reads.failed();
        }
    }

    fn read_in_full(&mut self) {
        let mut notes = Notes::new(Aspect::Links);
        let count = notes.call("link count", read_count(self.gpu));
        let was_incomplete = self.links.is_empty() && !self.problems.is_empty();
        // Links that the driver stops counting have not gone: they read as down.
        if count > self.count || was_incomplete {
            self.count = count;
            self.discover(&mut notes);
        } else {
            self.read(&self.indexes(), &mut notes);
        }
        self.finish_full_read(notes);
    }

    fn finish_full_read(&mut self, notes: Notes) {
        if notes.has_failures() {
            self.full_reads.failed();
        } else {
            self.full_reads.succeeded();
        }
        self.problems = notes.problems;
        self.switch_count_has_changed();
    }

    fn indexes(&self) -> Vec<u32> {
        self.links.iter().map(|link| link.index).collect()
    }

    /// The links whose state may have changed.
    fn suspects(&mut self) -> Vec<u32> {
        let counting = self.counters.counting_links();
        let disagrees = |link: &&Link| match link.state() {
            LinkState::Up => !counting.contains(&link.index),
            LinkState::Down => counting.contains(&link.index),
            // It may or may not have counters, so only a change means something.
            LinkState::Sleeping => {
                counting.contains(&link.index) != self.counting.contains(&link.index)
            }
            // An unread link waits for its retry.
            _ => false,
        };
        let suspects: Vec<u32> = self
            .links
            .iter()
            .filter(disagrees)
            .map(|link| link.index)
            .collect();
        self.counting = counting;
        let is_time_to_count = self.switch_count_read_at.elapsed() >= SWITCH_COUNT_INTERVAL;
        if !suspects.is_empty() {
            // The count will follow, and that is no news.
            self.switch_count = None;
        } else if is_time_to_count && self.switch_count_has_changed() {
            return self.indexes();
        }
        suspects
    }

    fn switch_count_has_changed(&mut self) -> bool {
        self.switch_count_read_at = Instant::now();
        if self
            .links
            .iter()
            .all(|link| matches!(link.far_end(), FarEnd::Gpu | FarEnd::Cpu))
        {
            return false;
        }
        let now = self
            .gpu
            .field(NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT, 0)
            .ok();
        let before = std::mem::replace(&mut self.switch_count, now);
        before.is_some() && before != now
    }

    /// Finds out which links the GPU has. Their numbers can have gaps, so a working link may lie past
    /// the count.
    fn discover(&mut self, notes: &mut Notes) {
        let candidates: Vec<u32> = (0..self.count.unwrap_or(0).max(MOST_LINKS_KNOWN)).collect();
        let is_counted = |index: u32| self.count.is_none_or(|count| index < count);
        let mut states = BTreeMap::new();
        for (index, state) in read_states(self.gpu, &candidates, is_counted) {
            match state {
                Ok(LinkState::Up | LinkState::Sleeping) => {}
                _ if !is_counted(index) || is_refusal(&state) => continue,
                _ => {}
            }
            states.extend(notes.call("link state", state).map(|state| (index, state)));
        }
        // Links that the driver counts but will not describe are inactive, unless the call failed.
        let silent_state = if notes.has_failures() {
            LinkState::Unspecified
        } else {
            LinkState::Down
        };
        for index in candidates {
            if states.len() < self.count.unwrap_or(0) as usize {
                states.entry(index).or_insert(silent_state);
            }
        }
        self.links = states
            .into_iter()
            .map(|(index, state)| blank_link(index, state))
            .collect();
        self.counters = LinkCounters::new(self.gpu, self.expected_version, self.indexes());
        self.describe_new_links(notes);
    }

    fn read(&mut self, indexes: &[u32], notes: &mut Notes) {
        if indexes.is_empty() {
            return;
        }
        let mut states = read_states(self.gpu, indexes, |_| true);
        for link in &mut self.links {
            let Some(state) = states.remove(&link.index) else {
                continue;
            };
            let state = match state {
                _ if is_refusal(&state) => LinkState::Down,
                // A failed read is no sign that a dead link has come back.
                Err(_) if link.state() == LinkState::Down => {
                    notes.call("link state", state).unwrap_or(LinkState::Down)
                }
                state => notes.call("link state", state).unwrap_or_default(),
            };
            link.set_state(state);
            if !is_up(link) {
                *link = blank_link(link.index, state);
            }
        }
        self.describe_new_links(notes);
    }

    /// Reads the rest of each link that has just come up.
    fn describe_new_links(&mut self, notes: &mut Notes) {
        let gpu = self.gpu;
        let is_new = |link: &&mut Link| is_up(link) && link.far_end() == FarEnd::Unspecified;
        let new: Vec<&mut Link> = self.links.iter_mut().filter(is_new).collect();
        let indexes: Vec<u32> = new.iter().map(|link| link.index).collect();
        let Some(&first) = indexes.first() else {
            return;
        };

        // All links of a GPU are of one generation.
        let raw_version = notes.call(
            "link version",
            gpu.device().link_wrapper_for(first).version(),
        );
        let version = raw_version.map_or(NvlinkVersion::Unspecified, |raw| {
            nvlink::decode_version(raw, self.expected_version)
        });
        let mut speeds = gpu
            .field_of_links(NVML_FI_DEV_NVLINK_GET_SPEED, &indexes)
            .unwrap_or_default()
            .into_iter();
        let mut far_links = gpu
            .field_of_links(NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID, &indexes)
            .unwrap_or_default()
            .into_iter();
        let mut far_ends = FarEnds::default();
        for link in new {
            link.raw_version = raw_version;
            link.set_version(version);
            link.nominal_bytes_per_second = interconnect::nvlink_bytes_per_second(version);
            let megabytes = speeds.next().unwrap_or(Err(NvmlError::NotSupported));
            let megabytes =
                megabytes.or_else(|_| gpu.field(NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0));
            link.signalling_bytes_per_second = notes
                .call("link speed", megabytes)
                .and_then(bytes_from_megabytes);
            far_ends.describe(gpu, link, notes);
            // A hidden peer's link number always reads 0.
            let far_link = far_links
                .next()
                .and_then(Result::ok)
                .filter(|_| !link.far_pci_address.is_empty());
            link.far_link = far_link.and_then(|number| number.try_into().ok());
        }
    }
}

/// The kind of each visible device that links lead to. Many links share one.
#[derive(Default)]
struct FarEnds(BTreeMap<PciAddress, FarEnd>);

impl FarEnds {
    fn describe(&mut self, gpu: Gpu, link: &mut Link, notes: &mut Notes) {
        let pci = notes.call("link's far end", gpu.far_end_pci_info(link.index));
        // A hidden peer reads as all ones or all zeros.
        let address = pci.and_then(|pci| PciAddress::new(pci.domain, pci.bus, pci.device));
        let address = address.filter(|address| Some(*address) != PciAddress::new(0, 0, 0));
        let far_end = match address {
            Some(address) => *self
                .0
                .entry(address)
                .or_insert_with(|| read_far_end(gpu, link.index, notes)),
            None => match read_far_end(gpu, link.index, notes) {
                // What the operating system cannot see is taken for a switch, as NCCL does.
                FarEnd::Unspecified if pci.is_some() => FarEnd::Switch,
                far_end => far_end,
            },
        };
        link.set_far_end(far_end);
        link.far_pci_address = address
            .map(|address| address.to_string())
            .unwrap_or_default();
    }
}

fn read_far_end(gpu: Gpu, index: u32, notes: &mut Notes) -> FarEnd {
    match notes.call("link's far end", gpu.far_end_type(index)) {
        Some(0) => FarEnd::Gpu,
        Some(1) => FarEnd::Cpu,
        Some(2) => FarEnd::Switch,
        _ => FarEnd::Unspecified,
    }
}

fn expected_version(gpu: Gpu, architecture: &str) -> NvlinkVersion {
    let chip = gpu.device().cuda_compute_capability();
    let chip = chip.map(|chip| (chip.major as u32, chip.minor as u32));
    match nvlink::version_of_chip(chip.unwrap_or_default()) {
        NvlinkVersion::Unspecified => nvlink::version_of_architecture(architecture),
        version => version,
    }
}

fn blank_link(index: u32, state: LinkState) -> Link {
    Link {
        index,
        kind: LinkKind::Nvlink.into(),
        state: state.into(),
        ..Link::default()
    }
}

fn read_count(gpu: Gpu) -> Result<u32, NvmlError> {
    let count = gpu.field(NVML_FI_DEV_NVLINK_LINK_COUNT, 0)?;
    Ok(count.min(MAX_LINKS_PER_GPU as u64) as u32)
}

/// Whether the driver says that there is no such link.
fn is_refusal(state: &Result<LinkState, NvmlError>) -> bool {
    state.as_ref().is_err_and(|error| {
        matches!(error, NvmlError::InvalidArg) || cause(error) == Cause::NotSupported
    })
}

/// Only the field tells a sleeping link from a dead one, but older GPUs lack it. The older call is
/// made where the field gives nothing, and `is_expected` or no link has the field.
fn read_states(
    gpu: Gpu,
    indexes: &[u32],
    is_expected: impl Fn(u32) -> bool,
) -> BTreeMap<u32, Result<LinkState, NvmlError>> {
    let fields = gpu
        .field_of_links(NVML_FI_DEV_NVLINK_GET_STATE, indexes)
        .unwrap_or_default();
    let has_field = fields.iter().any(Result::is_ok);
    let mut fields = fields.into_iter();
    let mut states = BTreeMap::new();
    for &index in indexes {
        let state = match fields.next() {
            Some(Ok(code)) => Ok(decode_state(code)),
            _ if has_field && !is_expected(index) => Err(NvmlError::NotSupported),
            _ => gpu
                .device()
                .link_wrapper_for(index)
                .is_active()
                .map(|is_active| decode_state(is_active.into())),
        };
        states.insert(index, state);
    }
    states
}

fn decode_state(code: u64) -> LinkState {
    const INACTIVE: u64 = 0;
    const ACTIVE: u64 = 1;
    const ASLEEP: u64 = 2;
    const CLOSED_TO_TRAFFIC: u64 = 3;
    match code {
        INACTIVE | CLOSED_TO_TRAFFIC => LinkState::Down,
        ACTIVE => LinkState::Up,
        ASLEEP => LinkState::Sleeping,
        _ => LinkState::Unspecified,
    }
}

pub fn bytes_from_megabytes(megabytes: u64) -> Option<u64> {
    (1..u32::MAX.into())
        .contains(&megabytes)
        .then(|| megabytes * MEGABYTE)
}
