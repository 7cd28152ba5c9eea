//! Choosing the GPUs for a job.
//!
//! Placement is a pure function of a view and of what the caller says is busy, and it keeps no
//! allocations. It prefers the best set on one node, then one fabric domain, and then the fewest
//! domains, groups and nodes. It has no rule about health: an [`Assessment`](crate::Assessment)
//! says which GPUs are usable. Start with [`Placer`].

mod bind;
mod bottleneck;
mod busy;
mod candidates;
mod classes;
mod describe;
mod explain;
mod guarantee;
mod ids;
mod job;
mod listed;
mod names;
mod offer;
mod one_node;
mod partition_set;
mod partitions;
mod placer;
mod refusal;
mod search;
mod selection;
mod shape;
mod solve;
mod spread;
#[cfg(test)]
mod tests;
mod unmet;

use std::fmt;

use gputopo_proto::v1::{NodeGpus, PlaceRequest, Placement, Refusal};
use gputopo_shared::ids::gpu_set::GpuSet;

pub use bind::{BindError, Environment, Variable};
pub use bottleneck::bottleneck_text;
pub use busy::Busy;
pub use explain::Explanation;
pub use guarantee::Guarantee;
pub use placer::Placer;
pub use unmet::Unmet;

use crate::input::{InputError, invalid};
use describe::describe;
use job::Job;
use listed::ListedGpus;
use selection::Selection;

/// Why a request got no placement.
#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    /// The request makes no sense, or it names what the view does not have.
    /// [`InputError::kind`] tells which.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// The request is sound, but the job does not fit now. [`Unmet::of`] tells what is in its way.
    #[error("no placement: {}", .0.message)]
    Refused(Box<Refusal>),
}

impl Placer {
    /// Finds the best GPUs for a job, among those that `request.busy` does not list.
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
    /// relaxed. It is [`PlaceError::Invalid`] if the request gives no size or two, or if it names a
    /// node, a GPU or a partition that the view does not have.
    pub fn place(&self, request: &PlaceRequest) -> Result<Placement, PlaceError> {
        let busy = ListedGpus::from_list(self, &request.busy)?;
        Ok(self.choose_avoiding(request, &busy)?.describe())
    }

    /// Does the work of [`Self::place`] in less time, for a scheduler that keeps a [`Busy`] between
    /// calls. It avoids the GPUs of both `busy` and `request.busy`.
    ///
    /// # Errors
    ///
    /// The errors are those of [`Self::place`].
    pub fn choose(&self, request: &PlaceRequest, busy: &Busy) -> Result<Choice<'_>, PlaceError> {
        let mut all_busy = busy.listed_in(self);
        for gpus in &request.busy {
            all_busy.to_mut().add(self, gpus)?;
        }
        self.choose_avoiding(request, &all_busy)
    }

    fn choose_avoiding(
        &self,
        request: &PlaceRequest,
        busy: &ListedGpus,
    ) -> Result<Choice<'_>, PlaceError> {
        let job = Job::new(self, request, busy)?;
        match solve::best(&job) {
            Some(selection) => Ok(Choice {
                placer: self,
                selection,
            }),
            None => Err(PlaceError::Refused(refusal::of(&job).into())),
        }
    }

    /// Describes and rates a set of GPUs that someone else chose, whatever their health.
    ///
    /// # Errors
    ///
    /// It is an error to name what the view does not have, or a node that has never answered.
    pub fn explain(&self, gpus: &[NodeGpus]) -> Result<Placement, InputError> {
        let listed = ListedGpus::from_list(self, gpus)?;
        for named in gpus {
            if let Some(entry) = self.cluster().get(&named.node)
                && entry.agent().is_none()
            {
                return invalid!("{} has not answered", named.node);
            }
        }
        let selection = Selection {
            shares: listed.shares().collect(),
            ..Selection::default()
        };
        Ok(describe(self, &selection))
    }
}

/// The GPUs that [`Placer::choose`] chose for a job. They are described only if you ask.
#[derive(Clone)]
pub struct Choice<'a> {
    placer: &'a Placer,
    selection: Selection,
}

impl<'a> Choice<'a> {
    /// Gives each node's name and its GPUs, in the view's order.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a str, GpuSet)> {
        let shares = self.selection.shares.iter();
        shares.map(|share| (self.placer.name(share.node), share.gpus))
    }

    /// Gives the whole answer, with UUIDs, CPUs, NICs and the bottleneck.
    pub fn describe(&self) -> Placement {
        describe(self.placer, &self.selection)
    }
}

impl fmt::Debug for Choice<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_map().entries(self.nodes()).finish()
    }
}
