//! The agent's side: starts one source's collector, relays, and restarts it with backoff.

use std::os::{fd::OwnedFd, unix::process::ExitStatusExt};
use std::{io, process::Stdio, time::Duration};

use futures_util::{SinkExt, StreamExt};
use gputopo_proto::v1::{Aspect, Cause, Problem};
use prost::Message;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::protocol::{Envelope, OpenedReport, Poll, Report, Start, Update, XidReport};
use crate::sources::{Roots, SourceKind, problem};

/// Without persistence mode, opening eight GPUs takes many seconds.
const OPEN_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How long a unit may hang or fail before its collector is replaced. It doubles while that does
/// not help, because each restart interrupts the healthy units.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(120);

/// What a supervisor tells the node's state.
pub enum News {
    Opened(OpenedReport),
    Report(Box<Report>),
    Xid(XidReport),
    /// The collector is gone. A problem means that it did not end by plan.
    Ended(Option<Problem>),
}

enum End {
    /// The agent wants something else of it, or nothing.
    Reordered,
    /// A one-shot has reported. `complete` is false when a second try might get more.
    Finished {
        complete: bool,
    },
    Outdated,
    Impatient,
    Failed(Problem),
    HungUp,
}

pub struct Supervisor {
    pub kind: SourceKind,
    pub roots: Roots,
    pub polls: watch::Receiver<Poll>,
    pub news: mpsc::Sender<(SourceKind, News)>,
}

type Channel = Framed<UnixStream, LengthDelimitedCodec>;

fn failure(cause: Cause, detail: impl Into<String>) -> Problem {
    problem(Aspect::Device, cause, detail)
}

impl Supervisor {
    /// Runs a collector whenever `orders` holds one, until their sender is dropped.
    pub async fn run(mut self, mut orders: watch::Receiver<Option<Start>>) {
        let (mut retry, mut patience) = (FIRST_RETRY, FIRST_PATIENCE);
        while let Ok(Some(start)) =
            orders.wait_for(Option::is_some).await.map(|order| order.clone())
        {
            let started = Instant::now();
            let end = self.run_collector(&start, &mut orders, patience).await;
            if started.elapsed() > 2 * LONGEST_PATIENCE {
                (retry, patience) = (FIRST_RETRY, FIRST_PATIENCE);
            }
            let problem =
                if let End::Failed(problem) = &end { Some(problem.clone()) } else { None };
            self.tell(News::Ended(problem)).await;
            let pause = match end {
                End::Reordered => continue,
                End::Finished { complete: true } => None,
                End::Outdated => Some(FIRST_RETRY),
                End::Impatient => {
                    patience = LONGEST_PATIENCE.min(patience * 2);
                    Some(Duration::ZERO)
                }
                // Starting CUDA is too costly to try every few seconds for ever.
                _ => {
                    let longest =
                        if self.kind.is_one_shot() { 60 * LONGEST_RETRY } else { LONGEST_RETRY };
                    let pause = retry;
                    retry = longest.min(retry * 2);
                    Some(pause)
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
        patience: Duration,
    ) -> End {
        let (mut child, mut channel) = match self.spawn() {
            Ok(spawned) => spawned,
            Err(error) => {
                return End::Failed(failure(
                    Cause::Failed,
                    format!("cannot start its collector: {error}"),
                ));
            }
        };
        let process_id = child.id();
        let end = tokio::select! {
            end = self.relay(start, &mut channel, process_id, patience) => end.unwrap_or(End::HungUp),
            _ = orders.changed() => End::Reordered,
        };
        // A process stuck in the kernel outlives this. Waiting for it keeps a second collector from
        // piling up behind it.
        let _ = child.start_kill();
        let status = child.wait().await;
        let End::HungUp = end else { return end };
        let how = match status.map(|status| (status.signal(), status)) {
            Ok((Some(signal), _)) => format!("was killed by signal {signal}"),
            Ok((None, status)) => format!("ended with {status}"),
            Err(error) => format!("is gone: {error}"),
        };
        End::Failed(failure(Cause::Failed, format!("its collector {how}")))
    }

    fn spawn(&self) -> io::Result<(Child, Channel)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This is our own program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("topod").args(["collect", &self.kind.name()]);
        command.arg("--sysfs-root").arg(&self.roots.sysfs_root);
        command.arg("--dev-root").arg(&self.roots.dev_root);
        command.arg("--proc-root").arg(&self.roots.proc_root);
        // CUDA must see every GPU whole, in its default order, and not through an MPS server.
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
        command
            .env("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent")
            .env("CUDA_FORCE_PRELOAD_LIBRARIES", "0");
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .kill_on_drop(true);
        Ok((
            command.spawn()?,
            Framed::new(UnixStream::from_std(ours)?, LengthDelimitedCodec::new()),
        ))
    }

    /// `None` when the collector hung up or talks nonsense.
    async fn relay(
        &mut self,
        start: &Start,
        channel: &mut Channel,
        process_id: Option<u32>,
        patience: Duration,
    ) -> Option<End> {
        send(channel, start).await.ok()?;
        let opened = match tokio::time::timeout(OPEN_DEADLINE, receive(channel)).await {
            Err(_) => {
                return Some(End::Failed(failure(
                    Cause::Timeout,
                    format!("it did not open in {OPEN_DEADLINE:?}"),
                )));
            }
            Ok(Some(Update::Unavailable(problem))) => return Some(End::Failed(problem)),
            Ok(Some(Update::Opened(opened))) => opened,
            Ok(_) => return None,
        };
        let mut units =
            vec![Unit { healthy_at: Instant::now(), has_reported: false }; opened.units as usize];
        self.tell(News::Opened(opened)).await;
        let first = Poll { telemetry: true, topology: true, ..*self.polls.borrow_and_update() };
        send(channel, &first).await.ok()?;

        let (one_shot, mut complete) = (self.kind.is_one_shot(), true);
        while !one_shot || units.iter().any(|unit| !unit.has_reported) {
            tokio::select! {
                update = receive(channel) => match update? {
                    Update::Report(report) => {
                        let unit = units.get_mut(report.unit as usize)?;
                        unit.has_reported = true;
                        if !report.wants_restart {
                            unit.healthy_at = Instant::now();
                        }
                        let mut problems = report.additions.iter().flat_map(|addition| &addition.problems);
                        complete &= !problems.any(|problem| matches!(problem.cause(), Cause::Failed | Cause::Timeout));
                        self.tell(News::Report(report)).await;
                    }
                    Update::Xid(xid) => self.tell(News::Xid(xid)).await,
                    Update::Outdated(()) => return Some(End::Outdated),
                    Update::Opened(_) | Update::Unavailable(_) => return None,
                },
                changed = self.polls.changed() => {
                    changed.ok()?;
                    let poll = *self.polls.borrow_and_update();
                    if poll.topology && units.iter().any(|unit| unit.healthy_at.elapsed() > patience) && !is_stuck_in_kernel(process_id) {
                        return Some(End::Impatient);
                    }
                    if !one_shot && (poll.topology || self.kind != SourceKind::Host) {
                        // A stopped collector fills the socket, and must not stop us too.
                        let sending = tokio::time::timeout(patience, send(channel, &poll));
                        sending.await.ok()?.ok()?;
                    }
                }
            }
        }
        Some(End::Finished { complete })
    }
}

#[derive(Clone)]
struct Unit {
    healthy_at: Instant,
    has_reported: bool,
}

async fn send(channel: &mut Channel, message: &impl Message) -> io::Result<()> {
    channel.send(bytes::Bytes::from(message.encode_to_vec())).await
}

async fn receive(channel: &mut Channel) -> Option<Update> {
    Envelope::decode(channel.next().await?.ok()?).ok()?.update
}

/// Whether a thread is in uninterruptible sleep. Killing the process then would end only its
/// healthy threads.
fn is_stuck_in_kernel(process_id: Option<u32>) -> bool {
    let threads = process_id.and_then(|id| std::fs::read_dir(format!("/proc/{id}/task")).ok());
    threads.into_iter().flatten().flatten().any(|thread| {
        let stat = std::fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('D'))
    })
}
