//! One collector process, as the agent sees it.

use std::os::{fd::OwnedFd, unix::process::ExitStatusExt};
use std::{io, process::Stdio, time::Duration};

use futures_util::{SinkExt, StreamExt};
use gputopo_proto::v1::{Aspect, Cause, Problem};
use prost::Message;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::sources::SourceKind;
use crate::sources::notes::problem;
use crate::sources::opened::Roots;
use crate::sources::protocol::{Envelope, OpenedReport, Start, Update};

/// Without persistence mode, opening eight GPUs takes many seconds.
const OPEN_DEADLINE: Duration = Duration::from_secs(60);

/// Why a collector is of no more use.
pub enum Trouble {
    Failed(Problem),
    /// It has gone, or talks nonsense.
    HungUp,
}

pub fn failure(cause: Cause, detail: impl Into<String>) -> Problem {
    problem(Aspect::Device, cause, detail)
}

/// Dropping it kills the process.
pub struct Collector {
    child: Child,
    channel: Framed<UnixStream, LengthDelimitedCodec>,
}

impl Collector {
    pub fn spawn(kind: SourceKind, roots: &Roots) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This is our own program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("topod").args(["collect", kind.spec().name]);
        command.arg("--sysfs-root").arg(&roots.sysfs_root);
        command.arg("--dev-root").arg(&roots.dev_root);
        command.arg("--proc-root").arg(&roots.proc_root);
        // CUDA must see every GPU whole, in its default order, and not through an MPS server.
        command
            .env_remove("CUDA_VISIBLE_DEVICES")
            .env_remove("CUDA_DEVICE_ORDER");
        command.env("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent");
        command.env("CUDA_FORCE_PRELOAD_LIBRARIES", "0");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        Ok(Self {
            child: command.process_group(0).kill_on_drop(true).spawn()?,
            channel: Framed::new(UnixStream::from_std(ours)?, LengthDelimitedCodec::new()),
        })
    }

    pub async fn open(&mut self, start: &Start) -> Result<OpenedReport, Trouble> {
        self.send(start).await?;
        let Ok(update) = tokio::time::timeout(OPEN_DEADLINE, self.receive()).await else {
            let detail = format!("it did not open in {OPEN_DEADLINE:?}");
            return Err(Trouble::Failed(failure(Cause::Timeout, detail)));
        };
        match update? {
            Update::Opened(opened) => Ok(opened),
            Update::Unavailable(problem) => Err(Trouble::Failed(problem)),
            _ => Err(Trouble::HungUp),
        }
    }

    pub async fn send(&mut self, message: &impl Message) -> Result<(), Trouble> {
        let frame = bytes::Bytes::from(message.encode_to_vec());
        self.channel.send(frame).await.map_err(|_| Trouble::HungUp)
    }

    pub async fn receive(&mut self) -> Result<Update, Trouble> {
        let frame = self.channel.next().await.and_then(Result::ok);
        frame
            .and_then(|frame| Envelope::decode(frame).ok()?.update)
            .ok_or(Trouble::HungUp)
    }

    /// Kills it, and says how it ended. A process stuck in the kernel outlives the signal. Waiting
    /// for it keeps a second collector from piling up behind it.
    pub async fn end(mut self) -> String {
        let _ = self.child.start_kill();
        match self.child.wait().await {
            Ok(status) => match status.signal() {
                Some(signal) => format!("was killed by signal {signal}"),
                None => format!("ended with {status}"),
            },
            Err(error) => format!("is gone: {error}"),
        }
    }

    /// Whether a thread is in uninterruptible sleep. Killing the process then would end only its
    /// healthy threads.
    pub fn is_stuck_in_kernel(&self) -> bool {
        let threads = self
            .child
            .id()
            .and_then(|id| std::fs::read_dir(format!("/proc/{id}/task")).ok());
        threads.into_iter().flatten().flatten().any(|thread| {
            let stat = std::fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            stat.rsplit_once(") ")
                .is_some_and(|(_, fields)| fields.starts_with('D'))
        })
    }
}
