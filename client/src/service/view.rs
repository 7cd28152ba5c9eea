//! The cluster at one moment, with all that calls need worked out.

use std::sync::Arc;

use super::catalogue::{Catalogue, Earlier};
use crate::analysis::assessment::Assessment;
use crate::discovery::groups::Groups;
use crate::place::Placer;
use crate::view::cluster::Cluster;

/// It is cheap to clone.
#[derive(Clone)]
pub(super) struct View {
    cluster: Arc<Cluster>,
    /// It serves later views too, while only their ages differ.
    placer: Arc<Placer>,
    catalogue: Arc<Catalogue>,
}

impl View {
    pub fn empty() -> Self {
        Self {
            cluster: Arc::default(),
            placer: Arc::new(Placer::new(Arc::default(), Groups::default())),
            catalogue: Arc::new(Catalogue::empty()),
        }
    }

    /// The view that follows this one. Making it takes time in proportion to the number of nodes.
    pub fn next(&self, cluster: Arc<Cluster>, groups: &Groups) -> Self {
        let placer = if self.cluster.has_same_nodes(&cluster) {
            self.placer.clone()
        } else {
            Arc::new(Placer::new(cluster.clone(), groups.clone()))
        };
        let earlier = Earlier {
            catalogue: &self.catalogue,
            assessment: self.assessment(),
        };
        Self {
            catalogue: Arc::new(Catalogue::after(earlier, &cluster, placer.assessment())),
            cluster,
            placer,
        }
    }

    pub fn revision(&self) -> u64 {
        self.catalogue.revision
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Its own cluster has the same nodes in the same order, but may lack their latest heartbeats.
    pub fn assessment(&self) -> &Assessment {
        self.placer.assessment()
    }

    pub fn placer(&self) -> &Placer {
        &self.placer
    }

    pub fn catalogue(&self) -> &Arc<Catalogue> {
        &self.catalogue
    }
}
