//! Placement on messages in their wire form, for the aggregator.
//!
//! A busy list of 10,000 nodes, and an answer of thousands of GPUs, take longer to allocate than the
//! job takes to place. So neither is ever held decoded.

use std::error::Error;

use gputopo_proto::v1::{PlaceRequest, Placement};
use gputopo_proto::{Encoded, HeldEntry};

use super::describe::{gpus_of, without_gpus, without_nodes};
use super::held::{add_allocation, add_busy};
use super::listed::ListedGpus;
use super::names::UnknownNames;
use super::{PlaceError, Placer};
use crate::input::InputError;

/// It has room for a GPU's part of its node's name and domain too.
const USUAL_BYTES_FOR_A_GPU: usize = 192;

impl Placer {
    /// It gives what [`Self::place`] does.
    pub(crate) fn place_encoded(
        &self,
        request: &Encoded<PlaceRequest>,
    ) -> Result<Encoded<Placement>, PlaceError> {
        let mut busy = ListedGpus::nothing_in(self);
        let mut unknown = UnknownNames::default();
        let job = request.read(|entry| {
            match entry {
                HeldEntry::Busy(gpus) => add_busy(&mut busy, self, gpus, &mut unknown)?,
                HeldEntry::Allocation(gpus) => add_allocation(&mut busy, self, gpus, &mut unknown)?,
            }
            Ok(())
        });
        let job = job.map_err(|error: Box<dyn Error>| InputError::invalid(error.to_string()))?;
        let choice = self.choose_beside(&job, &busy, unknown)?;

        let selection = &choice.selection;
        let mut placement = Encoded::default();
        let gpu_count: u32 = selection.shares.iter().map(|share| share.gpus.len()).sum();
        placement.reserve(gpu_count as usize * USUAL_BYTES_FOR_A_GPU);
        placement.add(&Placement {
            unknown_names: choice.unknown.into_list(),
            ..without_nodes(self, selection)
        });
        for share in &selection.shares {
            let gpus = gpus_of(self, *share, &selection.partitions);
            placement.add_node(&without_gpus(self, *share), gpus);
        }
        Ok(placement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::place::tests::{TestNode, job_of, on, placer_of};

    #[test]
    fn it_answers_as_the_decoded_form_does() {
        let placer = placer_of([
            TestNode::new("a", 4).in_rack("r").with_partitions(2),
            TestNode::new("b", 4).in_rack("r").with_warning(0),
            TestNode::new("c", 4).in_rack("r"),
        ]);
        let partitions = PlaceRequest {
            partitions: 3,
            ..PlaceRequest::default()
        };
        for job in [job_of(7), partitions] {
            let request = PlaceRequest {
                busy: vec![on("gone", &[2, 3]), on("c", &[])],
                allocations: vec![on("a", &[1]), on("b", &[])],
                ..job
            };
            let encoded = placer.place_encoded(&Encoded::new(&request)).unwrap();
            assert_eq!(
                encoded.to_message().unwrap(),
                placer.place(&request).unwrap()
            );
        }
    }
}
