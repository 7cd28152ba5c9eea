//! Leaving out the worse GPUs, for as long as the job still fits.

use std::cmp::Reverse;

use crate::place::candidate::Candidate;
use crate::place::candidates::have_all_included;
use crate::place::grades::Grades;
use crate::place::job::Job;
use crate::place::ladder::Ladder;

/// Candidates of one class, in rank order, on which a job fits.
pub struct Shortlist<'a, Fits> {
    job: &'a Job<'a>,
    members: Vec<Candidate>,
    /// Whether some candidates have enough for the job.
    fits: Fits,
}

impl<'a, Fits: Fn(&[Candidate]) -> bool> Shortlist<'a, Fits> {
    /// It is `None` if the job does not fit even on all of `members`.
    pub fn new(job: &'a Job<'a>, members: Vec<Candidate>, fits: Fits) -> Option<Self> {
        let list = Self { job, members, fits };
        list.would_do(&list.members).then_some(list)
    }

    fn would_do(&self, members: &[Candidate]) -> bool {
        have_all_included(self.job, members) && (self.fits)(members)
    }

    /// Keeps only the GPUs that are best by one measure, as far as the job allows. It gives the value
    /// of the worst GPU that the job must then take.
    pub fn narrow_by<Value: Copy + Ord>(
        &mut self,
        measure: impl Fn(&Grades) -> &Ladder<Value>,
    ) -> Option<Value> {
        let values = self.values_best_first(&measure);
        // This is a binary search that tries the best value first, because that is the usual answer.
        let mut known_to_do = values.len().checked_sub(1)?;
        let mut first_untried = 0;
        let mut next = 0;
        while first_untried < known_to_do {
            let kept = self.at_least(&measure, values[next]);
            if self.would_do(&kept) {
                self.members = kept;
                known_to_do = next;
            } else {
                first_untried = next + 1;
            }
            next = first_untried.midpoint(known_to_do);
        }
        Some(values[known_to_do])
    }

    fn values_best_first<Value: Copy + Ord>(
        &self,
        measure: impl Fn(&Grades) -> &Ladder<Value>,
    ) -> Vec<Value> {
        let mut values = Vec::new();
        for alike in self.members.chunk_by(|one, next| one.grades == next.grades) {
            let free = alike
                .iter()
                .fold(alike[0].free, |all, member| all | member.free);
            values.extend(measure(self.job.grades_of(&alike[0])).values_among(free));
        }
        values.sort_unstable_by_key(|value| Reverse(*value));
        values.dedup();
        values
    }

    fn at_least<Value: Copy + Ord>(
        &self,
        measure: impl Fn(&Grades) -> &Ladder<Value>,
        least: Value,
    ) -> Vec<Candidate> {
        let mut kept = Vec::with_capacity(self.members.len());
        for alike in self.members.chunk_by(|one, next| one.grades == next.grades) {
            let good_enough = measure(self.job.grades_of(&alike[0])).at_least(least);
            let parts = alike.iter().map(|member| member.among(good_enough));
            kept.extend(parts.filter(|part| self.job.can_use(part)));
        }
        kept
    }

    pub fn into_members(self) -> Vec<Candidate> {
        self.members
    }
}
