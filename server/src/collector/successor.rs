//! Trying a fresh collector beside one that has lost a GPU.
//!
//! Only a fresh process may see that the GPU is back. But a restart would blind the agent to the
//! healthy GPUs each time, so the old collector goes on until a new one has shown that it does
//! better.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::handle::{self, Collector, Launcher, Trouble};
use super::units::Standing;
use crate::sources::protocol::{OpenedReport, Poll, Start, Update};

/// A unit that takes longer than this counts as failing.
const ROLL_CALL_DEADLINE: Duration = Duration::from_secs(3);

pub struct Successor<C> {
    pub collector: C,
    pub opened: OpenedReport,
}

/// Launches a fresh collector, and gives it if it opens and does better than `to_beat`.
pub async fn find<L: Launcher>(
    launcher: L,
    start: Start,
    to_beat: Standing,
) -> Option<Successor<L::Collector>> {
    let mut collector = launcher.launch().ok()?;
    if let Ok(opened) = handle::open(&mut collector, &start).await
        && let Ok(standing) = call_roll(&mut collector, opened.units as usize).await
        && standing > to_beat
    {
        return Some(Successor { collector, opened });
    }
    collector.end().await;
    None
}

async fn call_roll(collector: &mut impl Collector, units: usize) -> Result<Standing, Trouble> {
    collector.send_poll(Poll::ROLL_CALL).await?;
    let deadline = Instant::now() + ROLL_CALL_DEADLINE;
    let mut answered = 0;
    let mut healthy = 0;
    while answered < units {
        let Ok(update) = timeout_at(deadline, collector.receive()).await else {
            break;
        };
        // Faults are dropped meanwhile, because the old collector reports them too.
        if let Update::Report(report) = update? {
            answered += 1;
            if !report.wants_restart {
                healthy += 1;
            }
        }
    }
    Ok(Standing::new(healthy, units))
}
