//! Collectors that follow a script, so that a supervisor can be tested without processes.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gputopo_proto::v1::Cause;
use tokio::time::{Instant, sleep_until};

use crate::collector::handle::{Collector, Launcher, Trouble, failure};
use crate::sources::protocol::{Addition, OpenedReport, Poll, Report, Start, Update};

/// How one unit answers polls.
#[derive(Clone, Copy)]
pub enum Unit {
    Healthy,
    Hung,
    HangsAfter(Duration),
    /// It answers, and asks for a fresh process.
    Lost,
    /// It answers with an addition that has a problem.
    Lacking(Cause),
}

/// What one collector does.
#[derive(Clone, Copy)]
pub enum Part {
    Unavailable,
    NeverOpens,
    Reads(&'static [Unit]),
    CrashesAfter(Duration),
    OutdatedAfter(Duration),
    /// Its one unit hangs, for the first while in the kernel.
    StuckInKernelFor(Duration),
    /// It opens, and after its first poll its socket is full.
    Stopped,
}

impl Part {
    fn units(self) -> &'static [Unit] {
        match self {
            Self::Reads(units) => units,
            Self::StuckInKernelFor(_) => &[Unit::Hung],
            _ => &[Unit::Healthy],
        }
    }
}

/// Gives each new collector the next part, and repeats the last one.
#[derive(Clone)]
pub struct Script {
    parts: Vec<Part>,
    lives: Arc<Mutex<Vec<Life>>>,
}

struct Life {
    launched_at: Instant,
    is_over: bool,
}

impl Script {
    pub fn new(parts: &[Part]) -> Self {
        Self {
            parts: parts.to_vec(),
            lives: Arc::default(),
        }
    }

    /// The time from each launch to the next.
    pub fn gaps_ms(&self) -> Vec<u128> {
        let lives = self.lives.lock().unwrap();
        let gaps = lives
            .windows(2)
            .map(|pair| pair[1].launched_at - pair[0].launched_at);
        gaps.map(|gap| gap.as_millis()).collect()
    }

    /// The collectors that are still running, numbered in the order of their launch.
    pub fn running(&self) -> Vec<usize> {
        let lives = self.lives.lock().unwrap();
        (0..lives.len())
            .filter(|&number| !lives[number].is_over)
            .collect()
    }
}

impl Launcher for Script {
    type Collector = Actor;

    fn launch(&self) -> io::Result<Actor> {
        let mut lives = self.lives.lock().unwrap();
        let number = lives.len();
        lives.push(Life {
            launched_at: Instant::now(),
            is_over: false,
        });
        Ok(Actor {
            part: self.parts[number.min(self.parts.len() - 1)],
            number,
            launched_at: Instant::now(),
            has_been_polled: false,
            updates: VecDeque::new(),
            lives: self.lives.clone(),
        })
    }
}

pub struct Actor {
    part: Part,
    number: usize,
    launched_at: Instant,
    has_been_polled: bool,
    updates: VecDeque<Update>,
    lives: Arc<Mutex<Vec<Life>>>,
}

impl Actor {
    fn answer_of(&self, unit: Unit) -> Option<Report> {
        let mut report = Report::default();
        match unit {
            Unit::Hung => return None,
            Unit::HangsAfter(age) if self.launched_at.elapsed() > age => return None,
            Unit::Healthy | Unit::HangsAfter(_) => {}
            Unit::Lost => report.wants_restart = true,
            Unit::Lacking(cause) => report.additions.push(Addition {
                problems: vec![failure(cause, "")],
                ..Addition::default()
            }),
        }
        Some(report)
    }
}

impl Collector for Actor {
    async fn send_start(&mut self, _: &Start) -> Result<(), Trouble> {
        let update = match self.part {
            Part::NeverOpens => return Ok(()),
            Part::Unavailable => Update::Unavailable(failure(Cause::NotFound, "no driver")),
            part => Update::Opened(OpenedReport {
                units: part.units().len() as u32,
                ..OpenedReport::default()
            }),
        };
        self.updates.push_back(update);
        Ok(())
    }

    async fn send_poll(&mut self, _: Poll) -> Result<(), Trouble> {
        if matches!(self.part, Part::Stopped) && self.has_been_polled {
            return std::future::pending().await;
        }
        self.has_been_polled = true;
        for (number, &unit) in self.part.units().iter().enumerate() {
            if let Some(mut report) = self.answer_of(unit) {
                report.unit = number as u32;
                self.updates.push_back(Update::Report(report.into()));
            }
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Update, Trouble> {
        if let Some(update) = self.updates.pop_front() {
            return Ok(update);
        }
        match self.part {
            Part::CrashesAfter(age) => {
                sleep_until(self.launched_at + age).await;
                Err(Trouble::HungUp)
            }
            Part::OutdatedAfter(age) => {
                sleep_until(self.launched_at + age).await;
                Ok(Update::Outdated(()))
            }
            _ => std::future::pending().await,
        }
    }

    fn is_stuck_in_kernel(&self) -> bool {
        matches!(self.part, Part::StuckInKernelFor(age) if self.launched_at.elapsed() < age)
    }

    async fn end(self) -> String {
        "has ended".into()
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.lives.lock().unwrap()[self.number].is_over = true;
    }
}
