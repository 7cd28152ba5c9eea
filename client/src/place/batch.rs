//! Placing several jobs at once.

use gputopo_proto::v1::{NodeGpus, PlaceRequest, Placement, Prospect, Refusal};

use super::held::Held;
use super::listed::ListedGpus;
use super::names::UnknownNames;
use super::placer::Placer;
use super::{PlaceError, Unmet};
use crate::input::{InputError, InputErrorKind, invalid};

/// The most jobs that [`Placer::place_jobs`] takes in one call.
pub const MAX_JOBS_IN_A_CALL: usize = 128;

impl Placer {
    /// Places jobs in turn, so that no two get the same GPU. A job that is refused holds nothing, and
    /// those after it are still tried.
    ///
    /// `busy` and `allocations` count for every job, and mean what they do in a [`PlaceRequest`]. What
    /// they name and the view lacks is reported with the first job.
    ///
    /// ```
    /// use gputopo_client::place::Placer;
    /// use gputopo_client::proto::PlaceRequest;
    /// use gputopo_client::{Cluster, Groups, import};
    ///
    /// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
    /// let cluster = Cluster::new(import::parse("node-1", matrix)?);
    /// let placer = Placer::new(cluster.into(), Groups::default());
    ///
    /// let jobs = [1, 2, 1].map(|gpus| PlaceRequest { gpus, ..PlaceRequest::default() });
    /// let outcomes = placer.place_jobs(&jobs, &[], &[])?;
    /// assert_eq!(outcomes[0].as_ref().unwrap().nodes[0].gpus[0].index, 0);
    /// assert!(outcomes[1].is_err());
    /// assert_eq!(outcomes[2].as_ref().unwrap().nodes[0].gpus[0].index, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// There are more than [`MAX_JOBS_IN_A_CALL`] jobs, or one of them makes no sense.
    pub fn place_jobs(
        &self,
        jobs: &[PlaceRequest],
        busy: &[NodeGpus],
        allocations: &[NodeGpus],
    ) -> Result<Vec<Result<Placement, Box<Refusal>>>, InputError> {
        if jobs.len() > MAX_JOBS_IN_A_CALL {
            return invalid!("one call places at most {MAX_JOBS_IN_A_CALL} jobs");
        }
        let mut taken = ListedGpus::nothing_in(self);
        let mut unknown = UnknownNames::default();
        Held { busy, allocations }.add_to(&mut taken, self, &mut unknown)?;

        let mut outcomes = Vec::with_capacity(jobs.len());
        for (job, number) in jobs.iter().zip(1..) {
            let outcome = match self.choose_beside(job, &taken, std::mem::take(&mut unknown)) {
                Ok(choice) => {
                    taken.add_selection(&choice.selection);
                    Ok(choice.describe())
                }
                Err(PlaceError::Refused(refusal)) => Err(refusal),
                // A node that has left must not hold up the other jobs.
                Err(PlaceError::Invalid(error)) if error.kind() == InputErrorKind::UnknownName => {
                    Err(Box::new(Refusal {
                        unmet: Unmet::Included.name().into(),
                        message: error.to_string(),
                        prospect: Prospect::Unknown.into(),
                        ..Refusal::default()
                    }))
                }
                Err(PlaceError::Invalid(error)) => return Err(error.at(format!("job {number}"))),
            };
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }
}
