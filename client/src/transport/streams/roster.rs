//! Keeps one follower running for each member, as members join and leave.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::follower::{Feed, Follower};
use super::subscription::Subscription;
use super::update::Update;
use crate::discovery::hosts::Target;
use crate::discovery::members::Membership;

/// How often the members' files and DNS names are read again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Roster<S: Subscription> {
    feed: Arc<Feed<S>>,
    followers: HashMap<Arc<Target>, AbortOnDropHandle<()>>,
}

impl<S: Subscription> Roster<S> {
    pub fn new(feed: Feed<S>) -> Self {
        Self {
            feed: Arc::new(feed),
            followers: HashMap::new(),
        }
    }

    /// Runs until its task is aborted, which ends the followers too.
    pub async fn run(mut self, mut membership: Membership) {
        loop {
            let targets = membership.targets();
            self.dismiss_all_but(&targets).await;
            self.admit(targets).await;
            if !membership.can_change() {
                return std::future::pending().await;
            }
            sleep(REFRESH_INTERVAL).await;
            match spawn_blocking(|| membership.refreshed()).await {
                Ok(refreshed) => membership = refreshed,
                Err(_) => return,
            }
        }
    }

    async fn dismiss_all_but(&mut self, targets: &[Target]) {
        let staying: HashSet<&Target> = targets.iter().collect();
        let leaving: Vec<Arc<Target>> = self
            .followers
            .extract_if(|target, _| !staying.contains(target.as_ref()))
            .map(|(target, _follower)| target)
            .collect();
        for target in leaving {
            self.feed.outlet.send(target, Update::Left).await;
        }
    }

    /// Starts a follower for each of the targets that has none.
    async fn admit(&mut self, targets: Vec<Target>) {
        let joining: Vec<Arc<Target>> = targets
            .into_iter()
            .filter(|target| !self.followers.contains_key(target))
            .map(Arc::new)
            .collect();
        // All joins come before any message, so that a reader knows whom it is waiting for.
        for target in &joining {
            self.feed.outlet.send(target.clone(), Update::Joined).await;
        }
        for target in joining {
            let follower = Follower::new(self.feed.clone(), target.clone());
            let task = AbortOnDropHandle::new(tokio::spawn(follower.run()));
            self.followers.insert(target, task);
        }
    }
}
