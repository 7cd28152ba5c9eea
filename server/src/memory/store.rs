//! The record's file. It is written in one step, on a thread of its own, so that a slow disk never
//! holds up a call.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gputopo_shared::runtime::atomic_file;
use gputopo_shared::topology::node::validate_gpu;
use serde::{Deserialize, Serialize};

use super::record::{FORMAT_VERSION, Record};

const FILE_NAME: &str = "state.json";
/// The limits on what a record holds keep it far below this.
const MAX_FILE_BYTES: u64 = 8 << 20;
/// A fault should be on disk before anybody hears of it, so a save is waited for, but only this long.
const SAVE_WAIT: Duration = Duration::from_millis(200);
/// In a storm of errors the record changes all the time. Past this many saves in a second, the rest
/// wait for the next second.
const MAX_SAVES_PER_SECOND: u32 = 10;
/// Only a change of the findings may use the saves beyond these.
const MAX_LESSER_SAVES_PER_SECOND: u32 = 3;
/// A faulty job can give events without end, and must not wear the disk out.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// An agent that has just been killed may hold the directory for a moment longer.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<Contents> {
    format_version: u32,
    #[serde(flatten)]
    contents: Contents,
}

/// Reads only the version, which must be known before the rest can be.
#[derive(Deserialize)]
struct Anything {}

/// `None` when there is no file yet.
pub fn read(directory: &Path) -> Result<Option<Record>> {
    let path = directory.join(FILE_NAME);
    match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => parse(file)
            .map(Some)
            .with_context(|| path.display().to_string()),
    }
}

fn parse(file: io::Result<File>) -> Result<Record> {
    let mut bytes = Vec::new();
    file?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let header: Versioned<Anything> = serde_json::from_slice(&bytes).context("it is damaged")?;
    let version = header.format_version;
    ensure!(
        version == FORMAT_VERSION,
        "it has format {version}, and this release reads only {FORMAT_VERSION}"
    );
    let record: Record = serde_json::from_slice(&bytes).context("it is damaged")?;
    for gpu in &record.hardware.gpus {
        validate_gpu(gpu)
            .map_err(anyhow::Error::msg)
            .context("it is damaged")?;
    }
    Ok(record)
}

fn write(directory: &Path, record: &Record) -> io::Result<()> {
    let file = Versioned {
        format_version: FORMAT_VERSION,
        contents: record,
    };
    atomic_file::write(&directory.join(FILE_NAME), |out| {
        Ok(serde_json::to_writer(out, &file)?)
    })
}

/// Whether an agent is using the directory now.
pub fn is_in_use(directory: &Path) -> io::Result<bool> {
    Ok(matches!(
        File::open(directory)?.try_lock_shared(),
        Err(TryLockError::WouldBlock)
    ))
}

/// The directory is the agent's own for as long as the result is kept.
fn claim(directory: &Path) -> Result<File> {
    fs::create_dir_all(directory)?;
    let lock = File::open(directory)?;
    let deadline = Instant::now() + LOCK_WAIT;
    // A file system that has no locks is used without one.
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        if Instant::now() > deadline {
            bail!("another agent is using it");
        }
        std::thread::sleep(LOCK_POLL);
    }
    remove_drafts(directory);
    Ok(lock)
}

/// A kill between naming a new file and renaming it leaves it behind.
fn remove_drafts(directory: &Path) {
    let prefix = format!(".{FILE_NAME}.");
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            // One that stays does no harm.
            let _ = fs::remove_file(entry.path());
        }
    }
}

enum Access {
    /// The directory could not be had.
    None,
    /// The file could not be read, and is left as it is for someone to look at.
    FileKept {
        lock: File,
    },
    Full {
        _lock: File,
    },
}

pub struct Store {
    directory: PathBuf,
    access: Access,
    problem: Option<String>,
    /// What the file holds, or will once the save under way is done.
    saved: Option<Record>,
    save_under_way: Option<mpsc::Receiver<io::Result<()>>>,
    saved_at: Instant,
    not_before: Instant,
    second_began: Instant,
    saves_this_second: u32,
}

impl Store {
    /// This cannot fail, because the agent must go on without a memory. [`Self::problem`] says if so.
    pub fn open(directory: PathBuf) -> Self {
        let mut store = Self {
            directory,
            access: Access::None,
            problem: None,
            saved: None,
            save_under_way: None,
            saved_at: Instant::now(),
            not_before: Instant::now(),
            second_began: Instant::now(),
            saves_this_second: 0,
        };
        match claim(&store.directory) {
            Err(error) => store.set_problem(format!("{}: {error:#}", store.directory.display())),
            Ok(lock) => match read(&store.directory) {
                Ok(record) => {
                    store.saved = record;
                    store.access = Access::Full { _lock: lock };
                }
                Err(error) => {
                    store.set_problem(format!("{error:#}"));
                    store.access = Access::FileKept { lock };
                }
            },
        }
        store
    }

    fn set_problem(&mut self, problem: String) {
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!("cannot remember: {problem}");
        }
        self.problem = Some(problem);
    }

    /// What the file held when it was opened, until the first save.
    pub fn record(&self) -> Record {
        self.saved.clone().unwrap_or_default()
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// `None` when the directory is not this agent's.
    pub fn directory(&self) -> Option<&Path> {
        (!matches!(self.access, Access::None)).then_some(&self.directory)
    }

    /// Gives a file that could not be read another name, so that a new one can be written.
    pub fn set_unreadable_file_aside(&mut self, now_unix_ms: u64) {
        let aside = self
            .directory
            .join(format!("{FILE_NAME}.unreadable-{now_unix_ms}"));
        self.access = match std::mem::replace(&mut self.access, Access::None) {
            Access::FileKept { lock } => match fs::rename(self.directory.join(FILE_NAME), aside) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.set_problem(format!("cannot set its file aside: {error}"));
                    Access::FileKept { lock }
                }
                _ => Access::Full { _lock: lock },
            },
            other => other,
        };
    }

    /// Saves the record if it has changed. Call it often, because a save may be put off.
    pub fn keep(&mut self, record: &Record) {
        self.await_save(Duration::ZERO);
        if self.second_began.elapsed() >= Duration::from_secs(1) {
            self.second_began = Instant::now();
            self.saves_this_second = 0;
        }
        let is_routine = self
            .saved
            .as_ref()
            .is_some_and(|saved| saved.differs_only_in_routine(record));
        if is_routine && self.saved_at.elapsed() < ROUTINE_INTERVAL {
            return;
        }
        let is_urgent = self
            .saved
            .as_ref()
            .is_none_or(|saved| saved.findings != record.findings);
        let limit = if is_urgent {
            MAX_SAVES_PER_SECOND
        } else {
            MAX_LESSER_SAVES_PER_SECOND
        };
        if Instant::now() >= self.not_before && self.saves_this_second < limit {
            self.save(record);
        }
    }

    /// Saves the record without putting it off.
    pub fn keep_now(&mut self, record: &Record) {
        self.await_save(SAVE_WAIT);
        self.save(record);
    }

    fn save(&mut self, record: &Record) {
        if !matches!(self.access, Access::Full { .. })
            || self.save_under_way.is_some()
            || self.saved.as_ref() == Some(record)
        {
            return;
        }
        let (outcome, receiver) = mpsc::channel();
        let directory = self.directory.clone();
        let copy = record.clone();
        // If the thread cannot start, its sender is dropped, and that is taken for a failed save.
        drop(std::thread::Builder::new().spawn(move || outcome.send(write(&directory, &copy))));
        self.saved = Some(record.clone());
        self.save_under_way = Some(receiver);
        self.saves_this_second += 1;
        self.saved_at = Instant::now();
        self.await_save(SAVE_WAIT);
        // On a slow disk, waiting for saves must not take most of the agent's time.
        self.not_before = self
            .not_before
            .max(Instant::now() + self.saved_at.elapsed());
    }

    fn await_save(&mut self, patience: Duration) {
        let Some(receiver) = &self.save_under_way else {
            return;
        };
        let outcome = match receiver.recv_timeout(patience) {
            Ok(outcome) => outcome,
            Err(mpsc::RecvTimeoutError::Timeout) => return,
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                Err(io::Error::other("cannot start a thread to write its file"))
            }
        };
        self.save_under_way = None;
        match outcome {
            Ok(()) => self.problem = None,
            Err(error) => {
                self.set_problem(error.to_string());
                self.saved = None;
                self.not_before = Instant::now() + RETRY_AFTER_FAILURE;
            }
        }
    }
}
