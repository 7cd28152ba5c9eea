//! Whether each of a GPU's NVLinks is up. NVML locks all GPUs once for each link asked about.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Cause, LinkState};
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_GET_STATE, NVML_FI_DEV_NVLINK_LINK_COUNT,
};

use super::errors::failed_with;
use super::raw::Gpu;
use crate::sources::notes::Notes;

/// `NVML_NVLINK_MAX_LINKS` in the newest header.
const MOST_LINKS_KNOWN: u32 = 36;

/// What the driver said when asked for a link's state.
type Answer = Result<LinkState, NvmlError>;

/// How many links the driver says that the GPU has.
pub fn read_count(gpu: Gpu) -> Result<u32, NvmlError> {
    let count = gpu.field(NVML_FI_DEV_NVLINK_LINK_COUNT)?;
    Ok(count.min(MAX_LINKS_PER_GPU as u64) as u32)
}

/// Finds out which links the GPU has, and gives their states by index. Their numbers can have gaps,
/// so a working link may lie past the driver's `count`.
pub fn discover(gpu: Gpu, count: Option<u32>, notes: &mut Notes) -> BTreeMap<u32, LinkState> {
    let counted_links = count.unwrap_or(0);
    let candidates: Vec<u32> = (0..counted_links.max(MOST_LINKS_KNOWN)).collect();
    let mut states = BTreeMap::new();
    for (index, answer) in ask(gpu, &candidates, count) {
        let is_working = matches!(answer, Ok(LinkState::Up | LinkState::Sleeping));
        let exists = is_working || (is_counted(index, count) && !says_no_such_link(&answer));
        if exists && let Some(state) = notes.call("link state", answer) {
            states.insert(index, state);
        }
    }

    // Links that the driver counts but will not describe are inactive, unless a call failed.
    let undescribed_state = if notes.has_failures() {
        LinkState::Unspecified
    } else {
        LinkState::Down
    };
    for index in candidates {
        if states.len() < counted_links as usize {
            states.entry(index).or_insert(undescribed_state);
        }
    }
    states
}

/// Reads links again that are known to exist, and gives their states by index. A state is `None`
/// where the call failed.
pub fn read(gpu: Gpu, indexes: &[u32], notes: &mut Notes) -> BTreeMap<u32, Option<LinkState>> {
    let mut states = BTreeMap::new();
    for (index, answer) in ask(gpu, indexes, None) {
        let state = if says_no_such_link(&answer) {
            Some(LinkState::Down)
        } else {
            notes.call("link state", answer)
        };
        states.insert(index, state);
    }
    states
}

/// Without a count, any link may exist.
fn is_counted(index: u32, count: Option<u32>) -> bool {
    count.is_none_or(|count| index < count)
}

fn says_no_such_link(answer: &Answer) -> bool {
    matches!(answer, Err(NvmlError::InvalidArg)) || failed_with(answer, Cause::NotSupported)
}

/// Only the field tells a sleeping link from a dead one, but older GPUs lack it. So the older call
/// is made where the field gives nothing. It is skipped for a link past the `count` of a GPU that
/// does have the field.
fn ask(gpu: Gpu, indexes: &[u32], count: Option<u32>) -> BTreeMap<u32, Answer> {
    let fields = gpu
        .field_of_links(NVML_FI_DEV_NVLINK_GET_STATE, indexes)
        .unwrap_or_default();
    let gpu_has_field = fields.iter().any(Result::is_ok);
    let mut answers = BTreeMap::new();
    for (position, &index) in indexes.iter().enumerate() {
        let answer = match fields.get(position) {
            Some(Ok(code)) => Ok(decode_state(*code)),
            _ if gpu_has_field && !is_counted(index, count) => Err(NvmlError::NotSupported),
            _ => ask_by_older_call(gpu, index),
        };
        answers.insert(index, answer);
    }
    answers
}

fn ask_by_older_call(gpu: Gpu, index: u32) -> Answer {
    if gpu.device().link_wrapper_for(index).is_active()? {
        Ok(LinkState::Up)
    } else {
        Ok(LinkState::Down)
    }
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
