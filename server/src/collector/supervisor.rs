//! The agent's side: starts one source's collector, relays, and restarts it with backoff.

use std::time::Duration;

use gputopo_proto::v1::{Cause, Problem};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::process::{Collector, Trouble, failure};
use super::successor::{self, Standing, Successor};
use crate::sources::notes::is_worth_retrying;
use crate::sources::opened::Roots;
use crate::sources::protocol::{FaultReport, OpenedReport, Poll, Report, Start, Update};
use crate::sources::{Lifetime, Role, SourceKind};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Starting CUDA is too costly to try every few seconds for ever.
const LONGEST_ONE_SHOT_RETRY: Duration = Duration::from_secs(300);
/// How long a unit may hang or fail before a fresh collector is tried. It doubles while that does
/// not help.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(120);
/// After this long without trouble, the waits start from their shortest again.
const CALM: Duration = Duration::from_secs(240);
/// A unit is healthy if it has answered well within this time.
const RECENTLY: Duration = Duration::from_millis(2500);

/// What a supervisor tells the node's state.
pub enum News {
    Opened(OpenedReport),
    Report(Box<Report>),
    Fault(FaultReport),
    /// The collector is gone. A problem means that it did not end by plan.
    Ended(Option<Problem>),
}

enum End {
    /// The agent wants something else of it, or nothing.
    Reordered,
    /// A one-shot has reported all that it can.
    Finished,
    /// A one-shot has reported, but a second try might get more.
    Incomplete,
    Outdated,
    Impatient,
    Failed(Problem),
}

pub struct Supervisor {
    kind: SourceKind,
    roots: Roots,
    polls: watch::Receiver<Poll>,
    news: mpsc::Sender<(SourceKind, News)>,
    patience: Duration,
    /// When a collector was last started, or a fresh one tried.
    tried_at: Instant,
}

impl Supervisor {
    pub fn new(
        kind: SourceKind,
        roots: Roots,
        polls: watch::Receiver<Poll>,
        news: mpsc::Sender<(SourceKind, News)>,
    ) -> Self {
        Self {
            kind,
            roots,
            polls,
            news,
            patience: FIRST_PATIENCE,
            tried_at: Instant::now(),
        }
    }

    /// Runs a collector whenever `orders` holds one, until their sender is dropped.
    pub async fn run(mut self, mut orders: watch::Receiver<Option<Start>>) {
        let longest_retry = if self.kind.is_one_shot() {
            LONGEST_ONE_SHOT_RETRY
        } else {
            LONGEST_RETRY
        };
        let mut retry = FIRST_RETRY;
        while let Ok(Some(start)) = orders
            .wait_for(Option::is_some)
            .await
            .map(|order| order.clone())
        {
            let started = Instant::now();
            let end = self.run_collector(&start, &mut orders).await;
            if started.elapsed() > CALM {
                retry = FIRST_RETRY;
            }
            let problem = if let End::Failed(problem) = &end {
                Some(problem.clone())
            } else {
                None
            };
            self.tell(News::Ended(problem)).await;
            let pause = match end {
                End::Reordered | End::Impatient => continue,
                End::Finished => None,
                End::Outdated => Some(FIRST_RETRY),
                End::Incomplete | End::Failed(_) => {
                    let doubled = longest_retry.min(retry * 2);
                    Some(std::mem::replace(&mut retry, doubled))
                }
            };
            tokio::select! {
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                changed = orders.changed() => match changed {
                    Ok(()) => retry = FIRST_RETRY,
                    Err(_) => return,
                },
            }
        }
    }

    async fn tell(&self, news: News) {
        // The receiver goes only at shutdown, together with the orders.
        let _ = self.news.send((self.kind, news)).await;
    }

    async fn run_collector(
        &mut self,
        start: &Start,
        orders: &mut watch::Receiver<Option<Start>>,
    ) -> End {
        let mut collector = match Collector::spawn(self.kind, &self.roots) {
            Ok(collector) => collector,
            Err(error) => {
                return End::Failed(failure(
                    Cause::Failed,
                    format!("cannot start its collector: {error}"),
                ));
            }
        };
        self.tried_at = Instant::now();
        let outcome = tokio::select! {
            outcome = self.relay(start, &mut collector) => outcome,
            _ = orders.changed() => Ok(End::Reordered),
        };
        let how = collector.end().await;
        outcome.unwrap_or_else(|trouble| match trouble {
            Trouble::Failed(problem) => End::Failed(problem),
            Trouble::HungUp => End::Failed(failure(Cause::Failed, format!("its collector {how}"))),
        })
    }

    /// Announces a collector that has opened, and asks it for everything.
    async fn begin(
        &mut self,
        collector: &mut Collector,
        opened: OpenedReport,
    ) -> Result<Units, Trouble> {
        let units = Units::new(opened.units as usize);
        self.tell(News::Opened(opened)).await;
        let first = Poll {
            telemetry: true,
            topology: true,
            ..*self.polls.borrow_and_update()
        };
        collector.send(&first).await?;
        Ok(units)
    }

    async fn relay(&mut self, start: &Start, collector: &mut Collector) -> Result<End, Trouble> {
        let opened = collector.open(start).await?;
        let mut units = self.begin(collector, opened).await?;
        // It holds at most one search.
        let mut search = JoinSet::<Option<Successor>>::new();
        while !self.kind.is_one_shot() || !units.have_all_reported() {
            tokio::select! {
                update = collector.receive() => match update? {
                    Update::Report(report) => {
                        units.note(&report)?;
                        self.tell(News::Report(report)).await;
                    }
                    Update::Fault(fault) => self.tell(News::Fault(fault)).await,
                    Update::Outdated(()) => return Ok(End::Outdated),
                    Update::Opened(_) | Update::Unavailable(_) => return Err(Trouble::HungUp),
                },
                Some(found) = search.join_next() => {
                    if let Ok(Some(successor)) = found {
                        *collector = successor.collector;
                        units = self.begin(collector, successor.opened).await?;
                    }
                }
                changed = self.polls.changed() => {
                    changed.map_err(|_| Trouble::HungUp)?;
                    let poll = *self.polls.borrow_and_update();
                    if poll.topology && search.is_empty() && self.runs_out_of_patience(&units, collector) {
                        if self.kind.spec().lifetime != Lifetime::CostlyToRestart || units.healthy() == 0 {
                            return Ok(End::Impatient);
                        }
                        search.spawn(successor::find(self.kind, self.roots.clone(), start.clone(), units.standing()));
                    }
                    self.forward(poll, collector).await?;
                }
            }
        }
        Ok(if units.may_get_more {
            End::Incomplete
        } else {
            End::Finished
        })
    }

    /// Whether it is time to try a fresh collector. The next try then waits longer.
    fn runs_out_of_patience(&mut self, units: &Units, collector: &Collector) -> bool {
        let since_last_try = self.tried_at.elapsed();
        if since_last_try > CALM {
            self.patience = FIRST_PATIENCE;
        }
        if units.longest_trouble().min(since_last_try) <= self.patience
            || collector.is_stuck_in_kernel()
        {
            return false;
        }
        self.patience = LONGEST_PATIENCE.min(self.patience * 2);
        self.tried_at = Instant::now();
        true
    }

    async fn forward(&self, poll: Poll, collector: &mut Collector) -> Result<(), Trouble> {
        let is_wanted = poll.topology || !matches!(self.kind.spec().role, Role::ObservesHost);
        if self.kind.is_one_shot() || !is_wanted {
            return Ok(());
        }
        // A stopped collector fills the socket, and must not stop us too.
        let sending = tokio::time::timeout(self.patience, collector.send(&poll));
        sending.await.unwrap_or(Err(Trouble::HungUp))
    }
}

#[derive(Clone)]
struct Unit {
    healthy_at: Instant,
    has_reported: bool,
}

/// How each unit of a collector is doing.
struct Units {
    all: Vec<Unit>,
    /// Whether a report held a failure that a second try might not.
    may_get_more: bool,
}

impl Units {
    fn new(count: usize) -> Self {
        let unit = Unit {
            healthy_at: Instant::now(),
            has_reported: false,
        };
        Self {
            all: vec![unit; count],
            may_get_more: false,
        }
    }

    fn note(&mut self, report: &Report) -> Result<(), Trouble> {
        let unit = self
            .all
            .get_mut(report.unit as usize)
            .ok_or(Trouble::HungUp)?;
        unit.has_reported = true;
        if !report.wants_restart {
            unit.healthy_at = Instant::now();
        }
        let mut problems = report
            .additions
            .iter()
            .flat_map(|addition| &addition.problems);
        self.may_get_more |= problems.any(is_worth_retrying);
        Ok(())
    }

    fn have_all_reported(&self) -> bool {
        self.all.iter().all(|unit| unit.has_reported)
    }

    fn longest_trouble(&self) -> Duration {
        self.all
            .iter()
            .map(|unit| unit.healthy_at.elapsed())
            .max()
            .unwrap_or_default()
    }

    fn healthy(&self) -> usize {
        self.all
            .iter()
            .filter(|unit| unit.healthy_at.elapsed() < RECENTLY)
            .count()
    }

    fn standing(&self) -> Standing {
        Standing::new(self.healthy(), self.all.len())
    }
}
