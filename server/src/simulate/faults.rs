//! A fault as the command line gives it: where, what, from when and for how long.

use std::str::FromStr;
use std::time::Duration;

use gputopo_shared::ids::selector::GpuSelector;

use super::breakage::{FaultKind, Onset};
use super::choice::{all_names, choice_name, parse_choice};

/// Simulated agents have been up for an hour, so that their faults can have a past.
pub const UPTIME_AT_START_MS: u64 = 3_600_000;
/// A fault with no delay struck this long before the start, so that a stuck fabric counts as stuck.
const AGE_AT_START_MS: u64 = 180_000;
const DEFAULT_GPU: &str = "2";
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn help() -> String {
    format!(
        "Break a node; may be repeated. The fault is on GPU {DEFAULT_GPU} unless you name another. \
         It strikes after DELAY, and is repaired DURATION later, as in hgx-h100-1:xid:0@5s+30s. \
         Each kind is named after the finding that it gives, except that a silent node answers no call: {}",
        all_names::<FaultKind>()
    )
}

#[derive(Clone)]
pub struct Fault {
    pub node: String,
    pub kind: FaultKind,
    pub gpu: GpuSelector,
    /// On the agent's clock.
    pub strikes_ms: u64,
    pub heals_ms: Option<u64>,
}

impl Fault {
    pub fn has_healed_at(&self, now_ms: u64) -> bool {
        self.heals_ms.is_some_and(|heals_ms| heals_ms <= now_ms)
    }

    pub fn stands_at(&self, now_ms: u64) -> bool {
        self.strikes_ms <= now_ms && !self.has_healed_at(now_ms)
    }
}

fn parse_ms(text: &str, what: &str) -> Result<u64, String> {
    let time = humantime::parse_duration(text).map_err(|error| format!("bad {what}: {error}"))?;
    if time > LONGEST_TIME {
        return Err(format!("bad {what}: the limit is a year"));
    }
    Ok(time.as_millis() as u64)
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, duration_ms) = match text.split_once('+') {
            Some((text, duration)) => (text, Some(parse_ms(duration, "duration")?)),
            None => (text, None),
        };
        let (text, delay) = text.split_once('@').unwrap_or((text, "0s"));
        let delay_ms = parse_ms(delay, "delay")?;
        let Some((node, rest)) = text.split_once(':') else {
            return Err("expected NODE:KIND, such as hgx-h100-1:gpu-lost".into());
        };
        let (kind, gpu) = rest.split_once(':').unwrap_or((rest, DEFAULT_GPU));
        let kind: FaultKind = parse_choice(kind, "fault")?;

        let start_ms = UPTIME_AT_START_MS + delay_ms;
        let strikes_ms = match kind.spec().onset {
            Onset::BeforeTheAgent if delay_ms > 0 => {
                let name = choice_name(&kind);
                return Err(format!(
                    "a node has the fault {name} from the start, so it takes no delay"
                ));
            }
            Onset::BeforeTheAgent => 0,
            Onset::AnyTime if delay_ms == 0 => start_ms - AGE_AT_START_MS,
            Onset::AnyTime | Onset::JustNow => start_ms,
        };
        Ok(Self {
            node: node.trim().into(),
            kind,
            gpu: gpu
                .parse::<GpuSelector>()
                .map_err(|error| error.to_string())?,
            strikes_ms,
            heals_ms: duration_ms.map(|duration_ms| start_ms + duration_ms),
        })
    }
}
