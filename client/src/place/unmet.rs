//! What a refusal says is in a job's way, for a program to branch on.

use gputopo_proto::v1::Refusal;

use super::guarantee::Guarantee;

/// The part of a request that cannot be met. It is the typed form of [`Refusal::unmet`].
///
/// ```
/// use gputopo_client::place::{PlaceError, Placer, Unmet};
/// use gputopo_client::proto::PlaceRequest;
/// use gputopo_client::{Cluster, Groups, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
/// let placer = Placer::new(cluster.into(), Groups::default());
///
/// match placer.place(&PlaceRequest { gpus: 3, ..PlaceRequest::default() }) {
///     Err(PlaceError::Refused(refusal)) => assert_eq!(Unmet::of(&refusal), Some(Unmet::Capacity)),
///     other => panic!("{other:?}"),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unmet {
    /// Too few suitable GPUs are free, even for the job without its guarantees and included GPUs.
    Capacity,
    /// The job would fit without the GPUs that it must include, and without its guarantees.
    Included,
    /// The job would fit without this guarantee. Where several are in its way together, this is one
    /// of them.
    Guarantee(Guarantee),
}

impl Unmet {
    /// Reads it from a refusal. It is `None` if a later release gave a reason that this one lacks.
    pub fn of(refusal: &Refusal) -> Option<Self> {
        let guarantees = Guarantee::ALL.map(Self::Guarantee);
        let mut all = [Self::Capacity, Self::Included]
            .into_iter()
            .chain(guarantees);
        all.find(|unmet| unmet.name() == refusal.unmet)
    }

    /// Gives the name that [`Refusal::unmet`] has for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Capacity => "capacity",
            Self::Included => "included",
            Self::Guarantee(guarantee) => guarantee.name(),
        }
    }
}
