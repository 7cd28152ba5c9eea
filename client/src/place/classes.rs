//! Which kinds of GPU suit a request, and which of them may go into one job together.

use std::collections::BTreeMap;

use gputopo_proto::v1::{PlaceRequest, Vendor};

use super::ids::KindId;
use super::offer::Kind;

/// The kinds that suit a request, sorted into classes that are numbered from 0.
///
/// A job takes all its GPUs from one class. That is one model or, if the request allows mixed
/// models, one vendor.
#[derive(Clone)]
pub struct Classes {
    by_kind: Vec<Option<usize>>,
    count: usize,
}

/// What the kinds of one class have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey<'a> {
    vendor: Vendor,
    model: Option<&'a str>,
}

impl Classes {
    pub fn new(kinds: &[Kind], request: &PlaceRequest) -> Self {
        let wanted_words = words(&request.model);
        let mut numbers = BTreeMap::new();
        let mut by_kind = vec![None; kinds.len()];
        for (kind, class) in kinds.iter().zip(&mut by_kind) {
            if has_vendor(kind, request)
                && has_memory(kind, request)
                && has_words(kind, &wanted_words)
            {
                let key = ClassKey {
                    vendor: kind.vendor,
                    model: (!request.allow_mixed_models).then_some(&kind.model),
                };
                let next_number = numbers.len();
                *class = Some(*numbers.entry(key).or_insert(next_number));
            }
        }
        Self {
            by_kind,
            count: numbers.len(),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The class of a kind. It is `None` if the kind does not suit the request.
    pub fn of(&self, kind: KindId) -> Option<usize> {
        self.by_kind[kind.position()]
    }
}

fn has_vendor(kind: &Kind, request: &PlaceRequest) -> bool {
    request.vendor() == Vendor::Unspecified || request.vendor() == kind.vendor
}

/// In a request for partitions, the least memory is asked of each partition and not of its GPU.
fn has_memory(kind: &Kind, request: &PlaceRequest) -> bool {
    request.partitions > 0 || kind.memory_bytes.unwrap_or(0) >= request.min_memory_bytes
}

/// A model matches by whole words, so that B200 does not match GB200.
fn has_words(kind: &Kind, wanted: &[String]) -> bool {
    wanted.iter().all(|word| words(&kind.model).contains(word))
}

fn words(text: &str) -> Vec<String> {
    text.split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
