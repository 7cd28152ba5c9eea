//! Trying a fresh collector beside one that has lost a GPU.
//!
//! Only a fresh process may see that the GPU is back. But a restart would blind the agent to the
//! healthy GPUs each time, so the old collector goes on until a new one has shown that it does better.

use std::cmp::Reverse;
use std::time::Duration;

use super::process::{Collector, Trouble};
use crate::sources::SourceKind;
use crate::sources::opened::Roots;
use crate::sources::protocol::{OpenedReport, Poll, Start, Update};

/// A unit that takes longer than this counts as failing.
const ROLL_CALL_DEADLINE: Duration = Duration::from_secs(3);

/// How well a collector does. More is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    healthy_units: usize,
    /// A collector that no longer lists a lost GPU has let go of it, which its reset needs.
    units: Reverse<usize>,
}

impl Standing {
    pub fn new(healthy_units: usize, units: usize) -> Self {
        Self {
            healthy_units,
            units: Reverse(units),
        }
    }
}

pub struct Successor {
    pub collector: Collector,
    pub opened: OpenedReport,
}

/// A collector that is open and does better than `to_beat`, if a fresh one does.
pub async fn find(
    kind: SourceKind,
    roots: Roots,
    start: Start,
    to_beat: Standing,
) -> Option<Successor> {
    let mut collector = Collector::spawn(kind, &roots).ok()?;
    if let Ok(opened) = collector.open(&start).await {
        let standing = call_roll(&mut collector, opened.units as usize).await;
        if standing.is_ok_and(|standing| standing > to_beat) {
            return Some(Successor { collector, opened });
        }
    }
    collector.end().await;
    None
}

async fn call_roll(collector: &mut Collector, units: usize) -> Result<Standing, Trouble> {
    collector.send(&Poll::ROLL_CALL).await?;
    let deadline = tokio::time::Instant::now() + ROLL_CALL_DEADLINE;
    let mut answered = 0;
    let mut healthy = 0;
    while answered < units {
        let Ok(update) = tokio::time::timeout_at(deadline, collector.receive()).await else {
            break;
        };
        // Faults of this time are dropped, because the old collector reports them too.
        if let Update::Report(report) = update? {
            answered += 1;
            healthy += usize::from(!report.wants_restart);
        }
    }
    Ok(Standing::new(healthy, units))
}
