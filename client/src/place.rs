//! Choosing the GPUs for a job.
//!
//! Placement is a pure function of a view and of what the caller says is busy, and it keeps no
//! allocations. It prefers one node, then one fabric domain, and then the network, and within each of
//! those the soundest and fastest GPUs. It has no rule about health: an [`Assessment`](crate::Assessment)
//! says which GPUs are usable. Start with [`Placer`].

mod batch;
mod bind;
mod bottleneck;
mod busy;
mod candidate;
mod candidates;
mod classes;
mod describe;
mod explain;
mod grades;
mod guarantee;
mod held;
mod ids;
mod job;
mod ladder;
mod listed;
mod names;
mod node_set;
mod offer;
mod one_node;
mod partition_set;
mod partitions;
mod placer;
mod refusal;
mod room;
mod score;
mod search;
mod selection;
mod shape;
mod solve;
mod spread;
mod stragglers;
#[cfg(test)]
mod tests;
mod unmet;
#[cfg(feature = "service")]
mod wire;

use std::borrow::Cow;
use std::fmt;

use gputopo_proto::v1::{NodeGpus, PlaceRequest, Placement, Refusal};
use gputopo_shared::ids::gpu_set::GpuSet;

pub use batch::MAX_JOBS_IN_A_CALL;
pub use bind::{BindError, Environment, Variable};
pub use bottleneck::bottleneck_text;
pub use busy::Busy;
pub(crate) use describe::placed_gpus;
pub use explain::Explanation;
pub use guarantee::Guarantee;
pub use placer::Placer;
#[cfg(feature = "service")]
pub(crate) use refusal::allow_for_absent_nodes;
pub use score::Scores;
pub use stragglers::{ClockWatch, Straggler};
pub use unmet::Unmet;

use crate::input::{InputError, invalid};
use crate::view::entry::Entry;
use describe::describe;
use held::Held;
use job::Job;
use listed::ListedGpus;
use names::UnknownNames;
use selection::Selection;

/// Why a request got no placement.
#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    /// The request makes no sense, or it must include what the view does not have.
    /// [`InputError::kind`] tells which.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// The request is sound, but the job does not fit now. [`Unmet::of`] tells what is in its way.
    #[error("no placement: {}", .0.message)]
    Refused(Box<Refusal>),
}

impl Placer {
    /// Finds the best GPUs for a job, among those that the request does not call busy.
    ///
    /// ```
    /// use gputopo_client::place::Placer;
    /// use gputopo_client::proto::{NodeGpus, PlaceRequest};
    /// use gputopo_client::{Cluster, Groups, import};
    ///
    /// // NVLink joins GPU 0 to GPU 1, and GPU 2 to GPU 3.
    /// let matrix = "\tGPU0\tGPU1\tGPU2\tGPU3\tCPU Affinity\n\
    ///     GPU0\t X \tNV4\tPHB\tPHB\t0-7\n\
    ///     GPU1\tNV4\t X \tPHB\tPHB\t0-7\n\
    ///     GPU2\tPHB\tPHB\t X \tNV4\t0-7\n\
    ///     GPU3\tPHB\tPHB\tNV4\t X \t0-7\n";
    /// let cluster = Cluster::new(import::parse("node-1", matrix)?);
    /// let placer = Placer::new(cluster.into(), Groups::default());
    ///
    /// let placement = placer.place(&PlaceRequest {
    ///     gpus: 2,
    ///     busy: vec![NodeGpus { node: "node-1".into(), indexes: vec![0], names: Vec::new() }],
    ///     ..PlaceRequest::default()
    /// })?;
    /// let indexes: Vec<u32> = placement.nodes[0].gpus.iter().map(|gpu| gpu.index).collect();
    /// assert_eq!(indexes, [2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error is [`PlaceError::Refused`] if the job does not fit, because a guarantee is never
    /// relaxed. It is [`PlaceError::Invalid`] if the request gives no size or two, or if it must
    /// include a GPU that the view does not have. Other unknown names are no error, and the answer
    /// lists them.
    pub fn place(&self, request: &PlaceRequest) -> Result<Placement, PlaceError> {
        Ok(self.choose(request, &Busy::default())?.describe())
    }

    /// Does the work of [`Self::place`] in less time, for a scheduler that keeps a [`Busy`] between
    /// calls. It avoids the GPUs of both `busy` and the request.
    ///
    /// # Errors
    ///
    /// The errors are those of [`Self::place`].
    pub fn choose(&self, request: &PlaceRequest, busy: &Busy) -> Result<Choice<'_>, PlaceError> {
        self.choose_beside(request, &busy.listed_in(self), UnknownNames::default())
    }

    /// `unknown` holds what was found to be unknown while `taken` was looked up.
    fn choose_beside(
        &self,
        request: &PlaceRequest,
        taken: &ListedGpus,
        mut unknown: UnknownNames,
    ) -> Result<Choice<'_>, PlaceError> {
        let mut busy = Cow::Borrowed(taken);
        let held = Held::of(request);
        if !held.is_empty() {
            held.add_to(busy.to_mut(), self, &mut unknown)?;
        }
        let job = Job::new(self, request, &busy, &mut unknown)?;
        match solve::best(&job) {
            Some(selection) => Ok(Choice {
                placer: self,
                selection,
                unknown,
            }),
            None => {
                let mut refusal = refusal::of(&job);
                if unknown.has_nodes() {
                    refusal::allow_for_absent_nodes(&mut refusal);
                }
                refusal.unknown_names = unknown.into_list();
                Err(PlaceError::Refused(refusal.into()))
            }
        }
    }

    /// Describes and rates a set of GPUs that someone else chose, whatever their health.
    ///
    /// # Errors
    ///
    /// It is an error to name what the view does not have, or a node that shows no GPU.
    pub fn explain(&self, gpus: &[NodeGpus]) -> Result<Placement, InputError> {
        let listed = ListedGpus::from_list(self, gpus)?;
        for named in gpus {
            match self.cluster().get(&named.node).map(Entry::gpu_count) {
                Some(None) => return invalid!("{} has not answered", named.node),
                Some(Some(0)) => return invalid!("{} lists no GPU", named.node),
                _ => {}
            }
        }
        let mut selection = Selection {
            shares: listed.shares().collect(),
            ..Selection::default()
        };
        self.sort_by_rank(&mut selection.shares);
        Ok(describe(self, &selection))
    }
}

/// The GPUs that [`Placer::choose`] chose for a job. They are described only if you ask.
#[derive(Clone)]
pub struct Choice<'a> {
    placer: &'a Placer,
    selection: Selection,
    unknown: UnknownNames,
}

impl<'a> Choice<'a> {
    /// Gives each node's name and its GPUs, in rank order.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a str, GpuSet)> {
        let shares = self.selection.shares.iter();
        shares.map(|share| (self.placer.name(share.node), share.gpus))
    }

    /// Gives the whole answer, with UUIDs, CPUs, NICs, the bottleneck and any warnings.
    pub fn describe(&self) -> Placement {
        Placement {
            unknown_names: self.unknown.clone().into_list(),
            ..describe(self.placer, &self.selection)
        }
    }
}

impl fmt::Debug for Choice<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_map().entries(self.nodes()).finish()
    }
}
