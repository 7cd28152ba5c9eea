//! The nodes of one view, ready to be sent, each with the revision at which it last changed.
//!
//! A node is encoded once for each change, however many callers get it. A watcher needs nothing
//! else of a view, so one that has stopped reading keeps little alive.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gputopo_proto::Encoded;
use gputopo_proto::v1::{ClusterNode, Freshness};

use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::discovery::hosts::natural_order;
use crate::view::cluster::Cluster;
use crate::view::node_data::NodeData;

/// A watch cannot resume from before this many nodes have left.
const MAX_DEPARTURES: usize = 16_384;

/// How much of a node a caller wants.
#[derive(Clone, Copy, Hash)]
pub(super) enum Detail {
    Whole,
    StatesOnly,
}

impl Detail {
    /// Reads the `states_only` field of a request.
    pub fn from_states_only(states_only: bool) -> Self {
        if states_only {
            Self::StatesOnly
        } else {
            Self::Whole
        }
    }
}

/// All that is said of a node, except for what each heartbeat changes.
struct Description {
    name: Box<str>,
    state: Encoded<ClusterNode>,
    data: Option<Arc<NodeData>>,
}

impl Description {
    fn of(node: AssessedNode) -> Self {
        let state = ClusterNode {
            freshness: None,
            ..node.to_message_without_node()
        };
        Self {
            name: node.name().into(),
            state: Encoded::new(&state),
            data: node.entry().data.clone(),
        }
    }
}

pub(super) struct Listing {
    description: Arc<Description>,
    pub changed_at_revision: u64,
    freshness: Option<Freshness>,
    heard_at: Option<Instant>,
}

impl Listing {
    pub fn name(&self) -> &str {
        &self.description.name
    }

    pub fn message(&self, detail: Detail) -> Encoded<ClusterNode> {
        let mut message = self.description.state.with(&ClusterNode {
            freshness: self.freshness,
            silent_ms: self.heard_at.map(|at| at.elapsed().as_millis() as u64),
            ..ClusterNode::default()
        });
        if let (Detail::Whole, Some(data)) = (detail, &self.description.data) {
            message.set_node(&data.encoded());
        }
        message
    }
}

#[derive(Clone)]
struct Departure {
    name: Arc<str>,
    revision: u64,
    at: Instant,
}

/// A catalogue, with the assessment that it was made from.
#[derive(Clone, Copy)]
pub(super) struct Earlier<'a> {
    pub catalogue: &'a Catalogue,
    pub assessment: &'a Assessment,
}

impl<'a> Earlier<'a> {
    /// The node's listing, if it still holds.
    fn listing_of(self, node: AssessedNode) -> Option<&'a Listing> {
        let position = self.assessment.cluster().position(node.name())?;
        let before = self.assessment.at(position);
        // Some findings compare a node with others, so they can change while the node itself does not.
        let is_unchanged = before.entry().is_same_as(node.entry())
            && before.fitness() == node.fitness()
            && before.findings().eq(node.findings());
        is_unchanged.then(|| &self.catalogue.listings[position])
    }
}

pub(super) struct Catalogue {
    pub revision: u64,
    /// By position in the view.
    pub listings: Vec<Listing>,
    /// The positions, sorted by their nodes' names.
    pub name_order: Vec<usize>,
    /// The positions, in the order in which their nodes became members.
    pub member_order: Vec<usize>,
    /// The nodes that have left and are not back, oldest first.
    departures: Arc<VecDeque<Departure>>,
    /// Every departure after this revision is known.
    oldest_resumable_revision: u64,
}

impl Catalogue {
    /// The catalogue before any view. Its revision is the time in milliseconds, which runs faster
    /// than views are made. So a restart does not take the revisions back.
    pub fn empty() -> Self {
        let time = SystemTime::now().duration_since(UNIX_EPOCH);
        let revision = time.unwrap_or_default().as_millis() as u64;
        Self {
            revision,
            listings: Vec::new(),
            name_order: Vec::new(),
            member_order: Vec::new(),
            departures: Arc::default(),
            oldest_resumable_revision: revision + 1,
        }
    }

    /// `assessment` may be of an earlier view than `cluster`, if they differ only in their ages.
    pub fn after(earlier: Earlier, cluster: &Cluster, assessment: &Assessment) -> Self {
        let entries = cluster.entries();
        let next_revision = earlier.catalogue.revision + 1;
        let mut catalogue = Self {
            listings: Vec::with_capacity(entries.len()),
            name_order: (0..entries.len()).collect(),
            member_order: (0..entries.len()).collect(),
            departures: earlier.catalogue.departures.clone(),
            ..*earlier.catalogue
        };
        for (position, entry) in entries.iter().enumerate() {
            let node = assessment.at(position);
            let unchanged = earlier.listing_of(node);
            if unchanged.is_none() {
                catalogue.revision = next_revision;
            }
            catalogue.listings.push(Listing {
                description: match unchanged {
                    Some(listing) => listing.description.clone(),
                    None => Arc::new(Description::of(node)),
                },
                changed_at_revision: unchanged
                    .map_or(next_revision, |listing| listing.changed_at_revision),
                freshness: entry.freshness(),
                heard_at: entry.heard_at(),
            });
        }
        catalogue
            .name_order
            .sort_by_key(|position| natural_order(entries[*position].name()));
        catalogue
            .member_order
            .sort_by_key(|position| entries[*position].member_number);
        catalogue.note_departures(earlier.catalogue, cluster);
        catalogue
    }

    fn note_departures(&mut self, earlier: &Self, cluster: &Cluster) {
        let old_names = earlier.listings.iter().map(Listing::name);
        let gone: Vec<&str> = old_names
            .filter(|name| cluster.get(name).is_none())
            .collect();
        if gone.is_empty() && self.listings.len() == earlier.listings.len() {
            return;
        }
        self.revision = earlier.revision + 1;
        let departures = Arc::make_mut(&mut self.departures);
        departures.retain(|departure| cluster.get(&departure.name).is_none());
        departures.extend(gone.into_iter().map(|name| Departure {
            name: name.into(),
            revision: self.revision,
            at: Instant::now(),
        }));
        // Those of this very revision all stay, for the watchers that are up to date.
        while departures.len() > MAX_DEPARTURES && departures[0].revision < self.revision {
            self.oldest_resumable_revision = departures[0].revision;
            departures.pop_front();
        }
    }

    /// Whether all that has changed since `revision` is known.
    pub fn can_resume_from(&self, revision: u64) -> bool {
        (self.oldest_resumable_revision..=self.revision).contains(&revision)
    }

    /// Whether a node that is not back has left within the last `period`.
    pub fn has_lost_a_node_within(&self, period: Duration) -> bool {
        self.departures
            .back()
            .is_some_and(|latest| latest.at.elapsed() < period)
    }

    /// The nodes that have left since `revision`, oldest first.
    pub fn departed_since(&self, revision: u64) -> impl Iterator<Item = &str> {
        let older = self
            .departures
            .partition_point(|departure| departure.revision <= revision);
        self.departures
            .range(older..)
            .map(|departure| &*departure.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::entry::Entry;

    struct History {
        catalogue: Catalogue,
        assessment: Assessment,
    }

    impl History {
        fn new() -> Self {
            Self {
                catalogue: Catalogue::empty(),
                assessment: Assessment::default(),
            }
        }

        /// Moves on to a view of these nodes, and gives its revision.
        fn advance(&mut self, names: impl IntoIterator<Item = impl Into<String>>) -> u64 {
            let cluster = Cluster::new(names.into_iter().map(|name| silent_node(name.into())));
            let assessment = Assessment::new(&cluster);
            let earlier = Earlier {
                catalogue: &self.catalogue,
                assessment: &self.assessment,
            };
            self.catalogue = Catalogue::after(earlier, &cluster, &assessment);
            self.assessment = assessment;
            self.catalogue.revision
        }

        fn departed_since(&self, revision: u64) -> Vec<&str> {
            self.catalogue.departed_since(revision).collect()
        }
    }

    fn silent_node(name: String) -> Entry {
        Entry::from_message(ClusterNode {
            name,
            error: "no answer".into(),
            ..ClusterNode::default()
        })
        .unwrap()
    }

    #[test]
    fn the_revision_rises_only_when_something_changes() {
        let mut history = History::new();
        let first = history.advance(["a", "b"]);
        assert_eq!(history.advance(["a", "b"]), first);
        assert_eq!(history.advance(["a"]), first + 1);
        assert_eq!(history.advance(["a", "c"]), first + 2);

        let listings = history.catalogue.listings.iter();
        let changed: Vec<u64> = listings.map(|own| own.changed_at_revision).collect();
        assert_eq!(changed, [first, first + 2]);
    }

    #[test]
    fn a_node_that_is_back_has_not_left() {
        let mut history = History::new();
        let first = history.advance(["a", "b", "c"]);
        let second = history.advance(["a"]);
        assert_eq!(history.departed_since(first), ["b", "c"]);
        assert_eq!(history.departed_since(second), [""; 0]);
        history.advance(["a", "b"]);
        assert_eq!(history.departed_since(first), ["c"]);
    }

    #[test]
    fn a_watch_cannot_resume_from_before_a_departure_that_is_forgotten() {
        let mut history = History::new();
        let first = history.advance(["early"]);
        let crowded = history.advance((0..=MAX_DEPARTURES).map(|number| format!("n{number}")));
        assert!(history.catalogue.can_resume_from(first));

        let last = history.advance(["late"]);
        assert!(!history.catalogue.can_resume_from(first));
        assert!(history.catalogue.can_resume_from(crowded));
        assert_eq!(history.departed_since(crowded).len(), MAX_DEPARTURES + 1);
        assert!(!history.catalogue.can_resume_from(last + 1));
    }
}
