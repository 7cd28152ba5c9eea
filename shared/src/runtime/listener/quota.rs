//! A limit on calls or streams that one caller cannot use up for the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::caller::Caller;
use super::warning::RareWarning;

/// Past the limit, each caller may still hold the limit divided by this.
const RESERVE_DIVISOR: usize = 64;

/// Up to its limit, it serves whoever comes first. Past that it serves only callers who hold
/// little, and stops at twice the limit.
pub(super) struct Quota {
    /// The words that follow the count in a refusal, such as "streams are open".
    what: &'static str,
    limit: usize,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_caller: BTreeMap<Caller, usize>,
    warning: RareWarning,
}

impl Quota {
    pub(super) fn new(what: &'static str, limit: usize) -> Arc<Self> {
        Arc::new(Self {
            what,
            limit,
            counts: Mutex::default(),
        })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn in_use(&self) -> usize {
        self.counts().total
    }

    fn ceiling_for_holder_of(&self, held: usize) -> usize {
        let reserve = self.limit.div_ceil(RESERVE_DIVISOR);
        if held < reserve {
            2 * self.limit
        } else {
            self.limit
        }
    }

    pub(super) fn take(self: &Arc<Self>, caller: Caller) -> Result<Place, tonic::Status> {
        let mut counts = self.counts();
        let held = counts.by_caller.get(&caller).copied().unwrap_or(0);
        if counts.total >= self.ceiling_for_holder_of(held) {
            let message = format!(
                "{} {}, and {caller} has {held} of them",
                counts.total, self.what
            );
            counts
                .warning
                .log(format_args!("refusing a call: {message}"));
            return Err(tonic::Status::resource_exhausted(message));
        }
        counts.total += 1;
        counts.by_caller.insert(caller, held + 1);
        Ok(Place {
            quota: self.clone(),
            caller,
        })
    }
}

/// One unit of a quota, which is given back when this is dropped.
pub(super) struct Place {
    quota: Arc<Quota>,
    caller: Caller,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.quota.counts();
        counts.total -= 1;
        if let Some(held) = counts.by_caller.get_mut(&self.caller) {
            *held -= 1;
            if *held == 0 {
                counts.by_caller.remove(&self.caller);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(quota: &Arc<Quota>, user: u32) -> Vec<Place> {
        std::iter::from_fn(|| quota.take(Caller::User { id: user }).ok()).collect()
    }

    #[test]
    fn a_hog_leaves_others_a_reserve_and_the_total_is_bounded() {
        let quota = Quota::new("streams are open", 128);
        let held: Vec<Vec<Place>> = (0..100).map(|user| take_all(&quota, user)).collect();
        assert_eq!([0, 1, 99].map(|user| held[user].len()), [128, 2, 0]);
        assert_eq!(quota.in_use(), 256);

        drop(held);
        assert_eq!(take_all(&quota, 99).len(), 128);
    }
}
