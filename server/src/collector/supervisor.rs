//! The agent's side of one source: it starts a collector, passes polls to it and reports from it,
//! and replaces it when it ends or hangs.

#[cfg(test)]
mod script;
#[cfg(test)]
mod tests;

use std::time::Duration;

use gputopo_proto::v1::{Cause, Problem};
use gputopo_shared::runtime::backoff::Backoff;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::handle::{self, Collector, Launcher, Trouble, failure};
use super::patience::{CALM, Patience};
use super::process::ProcessLauncher;
use super::successor::{self, Successor};
use super::units::Units;
use crate::sources::opened::Roots;
use crate::sources::protocol::{
    CounterReport, FaultReport, LogReport, OpenedReport, Poll, Report, Start, Update,
};
use crate::sources::{Lifetime, Role, SourceKind};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Starting CUDA is too costly to try every few seconds for ever.
const LONGEST_ONE_SHOT_RETRY: Duration = Duration::from_secs(300);

/// What a supervisor tells the node's state.
pub enum News {
    Opened(OpenedReport),
    Report(Box<Report>),
    Fault(FaultReport),
    Log(LogReport),
    Counters(CounterReport),
    /// The collector is gone. A problem means that it did not end by plan.
    Ended(Option<Problem>),
}

/// What the agent wants a collector to read. `None` means that no collector should run.
type Orders = watch::Receiver<Option<Start>>;

/// Why a collector's run has ended.
enum End {
    /// The agent's order has changed.
    Reordered,
    /// A one-shot has reported all that it can.
    Finished,
    /// A one-shot has reported, but a second try might get more.
    Incomplete,
    /// Its units no longer match the machine.
    Outdated,
    /// A unit has hung or failed for too long.
    OutOfPatience,
    Failed(Problem),
}

impl End {
    fn problem(&self) -> Option<Problem> {
        match self {
            Self::Failed(problem) => Some(problem.clone()),
            _ => None,
        }
    }
}

pub struct Supervisor<L = ProcessLauncher> {
    kind: SourceKind,
    launcher: L,
    polls: watch::Receiver<Poll>,
    news: mpsc::Sender<(SourceKind, News)>,
    /// The wait between a failed collector and the next one.
    retry: Backoff,
    patience: Patience,
}

impl Supervisor {
    pub fn new(
        kind: SourceKind,
        roots: Roots,
        polls: watch::Receiver<Poll>,
        news: mpsc::Sender<(SourceKind, News)>,
    ) -> Self {
        Self::with_launcher(kind, ProcessLauncher { kind, roots }, polls, news)
    }
}

impl<L: Launcher> Supervisor<L> {
    fn with_launcher(
        kind: SourceKind,
        launcher: L,
        polls: watch::Receiver<Poll>,
        news: mpsc::Sender<(SourceKind, News)>,
    ) -> Self {
        let longest_retry = if kind.is_one_shot() {
            LONGEST_ONE_SHOT_RETRY
        } else {
            LONGEST_RETRY
        };
        Self {
            kind,
            launcher,
            polls,
            news,
            retry: Backoff::new(FIRST_RETRY, longest_retry),
            patience: Patience::new(),
        }
    }

    /// Runs a collector whenever `orders` holds one, until their sender is dropped.
    pub async fn run(mut self, mut orders: Orders) {
        while let Some(start) = standing_order(&mut orders).await {
            let started_at = Instant::now();
            let end = self.run_collector(&start, &mut orders).await;
            if started_at.elapsed() > CALM {
                self.retry.reset();
            }
            self.tell(News::Ended(end.problem())).await;
            self.wait_after(&end, &mut orders).await;
        }
    }

    /// Waits until the next collector is due. A new order ends any wait, and is tried as if
    /// nothing had failed before.
    async fn wait_after(&mut self, end: &End, orders: &mut Orders) {
        let has_new_order = match end {
            End::Reordered => true,
            End::OutOfPatience => false,
            End::Finished => orders.changed().await.is_ok(),
            End::Outdated => changes_within(orders, FIRST_RETRY).await,
            End::Failed(problem) if problem.cuda_error.is_some() => {
                // No job can run meanwhile, so the tries cost nothing, and the node returns soon.
                changes_within(orders, self.retry.next_wait().min(LONGEST_RETRY)).await
            }
            End::Incomplete | End::Failed(_) => {
                changes_within(orders, self.retry.next_wait()).await
            }
        };
        if has_new_order {
            self.retry.reset();
        }
    }

    async fn run_collector(&mut self, start: &Start, orders: &mut Orders) -> End {
        let mut collector = match self.launcher.launch() {
            Ok(collector) => collector,
            Err(error) => {
                let detail = format!("cannot start its collector: {error}");
                return End::Failed(failure(Cause::Failed, detail));
            }
        };
        self.patience.note_try();
        let outcome = tokio::select! {
            outcome = self.relay(start, &mut collector) => outcome,
            _ = orders.changed() => Ok(End::Reordered),
        };
        let how_it_ended = collector.end().await;
        match outcome {
            Ok(end) => end,
            Err(Trouble::Failed(problem)) => End::Failed(problem),
            Err(Trouble::HungUp) => {
                let detail = format!("its collector {how_it_ended}");
                End::Failed(failure(Cause::Failed, detail))
            }
        }
    }

    /// Passes polls one way and reports the other, for as long as the collector is of use. A
    /// successor may take its place meanwhile.
    async fn relay(&mut self, start: &Start, collector: &mut L::Collector) -> Result<End, Trouble> {
        let opened = handle::open(collector, start).await?;
        let mut units = self.begin(collector, opened).await?;
        // The set holds one search at most, and cancels it when dropped.
        let mut search = JoinSet::<Option<Successor<L::Collector>>>::new();
        loop {
            if self.kind.is_one_shot() && units.have_all_reported() {
                return Ok(end_of_one_shot(&units));
            }
            tokio::select! {
                update = collector.receive() => match update? {
                    Update::Report(report) => {
                        units.note(&report)?;
                        self.tell(News::Report(report)).await;
                    }
                    Update::Fault(fault) => self.tell(News::Fault(fault)).await,
                    Update::Log(report) => self.tell(News::Log(report)).await,
                    Update::Counters(report) => self.tell(News::Counters(report)).await,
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
                    let may_try_another = poll.topology && search.is_empty();
                    if may_try_another && self.runs_out_of_patience(&units, collector) {
                        if !self.restart_would_cost_healthy_units(&units) {
                            return Ok(End::OutOfPatience);
                        }
                        let launcher = self.launcher.clone();
                        search.spawn(successor::find(launcher, start.clone(), units.standing()));
                    }
                    self.forward(poll, collector).await?;
                }
            }
        }
    }

    /// Announces a collector that has opened, and asks it for everything.
    async fn begin(
        &mut self,
        collector: &mut L::Collector,
        opened: OpenedReport,
    ) -> Result<Units, Trouble> {
        let units = Units::new(opened.units as usize);
        self.tell(News::Opened(opened)).await;
        let first_poll = Poll {
            telemetry: true,
            topology: true,
            ..*self.polls.borrow_and_update()
        };
        collector.send_poll(first_poll).await?;
        Ok(units)
    }

    /// Whether it is time to try a fresh collector. If so, the try after this one waits longer.
    fn runs_out_of_patience(&mut self, units: &Units, collector: &L::Collector) -> bool {
        self.patience.reset_if_calm();
        if !self.patience.is_exhausted_by(units.longest_trouble()) || collector.is_stuck_in_kernel()
        {
            return false;
        }
        self.patience.double();
        self.patience.note_try();
        true
    }

    fn restart_would_cost_healthy_units(&self, units: &Units) -> bool {
        self.kind.spec().lifetime == Lifetime::CostlyToRestart && units.count_healthy() > 0
    }

    async fn forward(&self, poll: Poll, collector: &mut L::Collector) -> Result<(), Trouble> {
        if !self.wants(poll) {
            return Ok(());
        }
        // A stopped collector lets the socket fill up, and that must not stop us too.
        let sent = timeout(self.patience.limit(), collector.send_poll(poll)).await;
        sent.unwrap_or(Err(Trouble::HungUp))
    }

    /// A one-shot answers only its first poll, and the host has no telemetry.
    fn wants(&self, poll: Poll) -> bool {
        let has_telemetry = !matches!(self.kind.spec().role, Role::ObservesHost);
        !self.kind.is_one_shot() && (poll.topology || has_telemetry)
    }

    async fn tell(&self, news: News) {
        // The receiver goes only at shutdown, together with the orders.
        let _ = self.news.send((self.kind, news)).await;
    }
}

/// Waits until there is an order. `None` means that the agent will give no more.
async fn standing_order(orders: &mut Orders) -> Option<Start> {
    // A closed channel still shows its last order, which must not be carried out again and again.
    orders.has_changed().ok()?;
    orders.wait_for(Option::is_some).await.ok()?.clone()
}

async fn changes_within(orders: &mut Orders, wait: Duration) -> bool {
    tokio::select! {
        () = sleep(wait) => false,
        changed = orders.changed() => changed.is_ok(),
    }
}

fn end_of_one_shot(units: &Units) -> End {
    if units.second_try_may_get_more() {
        End::Incomplete
    } else {
        End::Finished
    }
}
