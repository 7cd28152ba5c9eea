//! Keeps a GPU's NVLinks up to date, at little cost to the driver.
//!
//! NVML locks all GPUs once for each link whose state it gives. So states are read only when a
//! cheaper sign says that one has changed, and otherwise once a minute.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{
    Aspect, Device, FarEnd, Link, LinkKind, LinkState, LinkTelemetry, NvlinkVersion, Problem,
};
use gputopo_shared::topology::wiring::is_up;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT;

use super::link_counters::LinkCounters;
use super::raw::Gpu;
use super::schedule::Schedule;
use super::{bit_errors, link_details, link_states};
use crate::sources::notes::Notes;

const FULL_READ_INTERVAL: Duration = Duration::from_secs(60);
/// It is a little under two seconds, so that the poll which comes after two is never too early.
const SWITCH_COUNT_INTERVAL: Duration = Duration::from_millis(1900);

pub struct Links {
    gpu: Gpu,
    /// The generation that the chip should have.
    expected_version: NvlinkVersion,
    /// How many links the driver says that the GPU has.
    count: Option<u32>,
    links: Vec<Link>,
    counters: LinkCounters,
    /// The links that had counters at the last poll. Gaining or losing them is one sign of change.
    had_counters: BTreeSet<u32>,
    /// The driver's count of links to switches, which is a second sign of change.
    switch_count: Option<u64>,
    switch_count_read_at: Instant,
    full_reads: Schedule,
    /// What has failed since the last full read.
    problems: Vec<Problem>,
}

impl Links {
    /// Finds a GPU's links, and reads all of them.
    pub fn find(gpu: Gpu, architecture: &str, gpu_index: u32) -> Self {
        let expected_version = link_details::expected_version(gpu, architecture);
        let mut notes = Notes::new(Aspect::Links);
        let mut links = Self {
            gpu,
            expected_version,
            count: notes.call("link count", link_states::read_count(gpu)),
            links: Vec::new(),
            counters: LinkCounters::new(gpu, expected_version, Vec::new()),
            had_counters: BTreeSet::new(),
            switch_count: None,
            switch_count_read_at: Instant::now(),
            full_reads: Schedule::new(FULL_READ_INTERVAL, gpu_index),
            problems: Vec::new(),
        };
        links.discover(&mut notes);
        links.finish_full_read(notes);
        links
    }

    pub fn sample(&mut self, notes: &mut Notes) -> Vec<LinkTelemetry> {
        self.counters.sample(notes)
    }

    pub fn add_to(&self, device: &mut Device) {
        device.links.clone_from(&self.links);
        device.problems.extend_from_slice(&self.problems);
    }

    /// Brings the links up to date, as cheaply as it can.
    pub fn update(&mut self) {
        if self.full_reads.is_due() || self.has_gained_first_links() {
            self.read_in_full();
        } else {
            self.read_suspects();
        }
    }

    /// With no link there is no counter to watch, so the driver's count is watched instead.
    fn has_gained_first_links(&self) -> bool {
        self.links.is_empty() && link_states::read_count(self.gpu).ok() > self.count
    }

    fn read_in_full(&mut self) {
        let mut notes = Notes::new(Aspect::Links);
        let count = notes.call("link count", link_states::read_count(self.gpu));
        let discovery_failed = self.links.is_empty() && !self.problems.is_empty();
        // Links that the driver stops counting have not gone: they read as down.
        if count > self.count || discovery_failed {
            self.count = count;
            self.discover(&mut notes);
        } else {
            self.read(&self.indexes(), &mut notes);
        }
        self.finish_full_read(notes);
    }

    fn finish_full_read(&mut self, notes: Notes) {
        self.full_reads.record(&notes);
        self.problems = notes.problems;
        if self.expected_version >= NvlinkVersion::V50 {
            bit_errors::update(self.gpu, &mut self.links);
        }
        self.read_switch_count();
    }

    fn read_suspects(&mut self) {
        let suspects = self.suspects();
        let mut notes = Notes::new(Aspect::Links);
        self.read(&suspects, &mut notes);
        // If there were problems already, their retry is scheduled.
        if notes.has_failures() && self.problems.is_empty() {
            self.problems = notes.problems;
            self.full_reads.failed();
        }
    }

    fn indexes(&self) -> Vec<u32> {
        self.links.iter().map(|link| link.index).collect()
    }

    /// The links whose state may have changed.
    fn suspects(&mut self) -> Vec<u32> {
        let with_counters = self.counters.links_with_counters();
        let suspects: Vec<u32> = self
            .links
            .iter()
            .filter(|link| self.counters_contradict(link, &with_counters))
            .map(|link| link.index)
            .collect();
        self.had_counters = with_counters;

        if !suspects.is_empty() {
            // The switch count will follow this change, and must not be taken for another.
            self.switch_count = None;
            suspects
        } else if self.switch_count_has_changed() {
            self.indexes()
        } else {
            Vec::new()
        }
    }

    /// Whether having counters, or lacking them, is at odds with the state last read of a link.
    fn counters_contradict(&self, link: &Link, with_counters: &BTreeSet<u32>) -> bool {
        let has_counters = with_counters.contains(&link.index);
        match link.state() {
            LinkState::Up => !has_counters,
            LinkState::Down => has_counters,
            // A sleeping link may or may not have counters, so only a change means something.
            LinkState::Sleeping => has_counters != self.had_counters.contains(&link.index),
            // A link that could not be read waits for its retry.
            _ => false,
        }
    }

    /// Reads the count again if it is time to, and says whether it differs.
    fn switch_count_has_changed(&mut self) -> bool {
        if self.switch_count_read_at.elapsed() < SWITCH_COUNT_INTERVAL {
            return false;
        }
        let before = self.switch_count;
        self.read_switch_count();
        before.is_some() && before != self.switch_count
    }

    fn read_switch_count(&mut self) {
        self.switch_count_read_at = Instant::now();
        if self.links.iter().any(may_lead_to_a_switch) {
            let count = self.gpu.field(NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT);
            self.switch_count = count.ok();
        }
    }

    fn discover(&mut self, notes: &mut Notes) {
        self.links = link_states::discover(self.gpu, self.count, notes)
            .into_iter()
            .map(|(index, state)| blank_link(index, state))
            .collect();
        self.counters = LinkCounters::new(self.gpu, self.expected_version, self.indexes());
        link_details::describe_new(self.gpu, &mut self.links, self.expected_version, notes);
    }

    fn read(&mut self, indexes: &[u32], notes: &mut Notes) {
        if indexes.is_empty() {
            return;
        }
        let states = link_states::read(self.gpu, indexes, notes);
        for link in &mut self.links {
            if let Some(&state) = states.get(&link.index) {
                apply_reading(link, state);
            }
        }
        link_details::describe_new(self.gpu, &mut self.links, self.expected_version, notes);
    }
}

/// Sets a link's state. `reading` is `None` if the call failed.
fn apply_reading(link: &mut Link, reading: Option<LinkState>) {
    let state = match reading {
        Some(state) => state,
        // A failed read is no sign that a dead link has come back.
        None if link.state() == LinkState::Down => LinkState::Down,
        None => LinkState::Unspecified,
    };
    link.set_state(state);
    // Its details are forgotten, and so are read afresh when it comes up.
    if !is_up(link) {
        *link = blank_link(link.index, state);
    }
}

fn may_lead_to_a_switch(link: &Link) -> bool {
    !matches!(link.far_end(), FarEnd::Gpu | FarEnd::Cpu)
}

fn blank_link(index: u32, state: LinkState) -> Link {
    Link {
        index,
        kind: LinkKind::Nvlink.into(),
        state: state.into(),
        ..Link::default()
    }
}
