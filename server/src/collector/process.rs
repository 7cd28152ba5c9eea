//! A collector as a child process of the agent.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::handle::{Collector, Launcher, Trouble};
use crate::sources::SourceKind;
use crate::sources::opened::Roots;
use crate::sources::protocol::{Envelope, Poll, Start, Update};

/// This is the running program even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

#[derive(Clone)]
pub struct ProcessLauncher {
    pub kind: SourceKind,
    pub roots: Roots,
}

impl ProcessLauncher {
    fn command(&self) -> Command {
        let mut command = Command::new(OWN_PROGRAM);
        command.arg0("topod");
        command.arg("collect").arg(self.kind.spec().name);
        command.arg("--sysfs-root").arg(&self.roots.sysfs_root);
        command.arg("--dev-root").arg(&self.roots.dev_root);
        command.arg("--proc-root").arg(&self.roots.proc_root);
        // CUDA must see every GPU whole, in its default order, and not through an MPS server.
        command.env_remove("CUDA_VISIBLE_DEVICES");
        command.env_remove("CUDA_DEVICE_ORDER");
        command.env("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent");
        command.env("CUDA_FORCE_PRELOAD_LIBRARIES", "0");
        command
    }
}

impl Launcher for ProcessLauncher {
    type Collector = Process;

    fn launch(&self) -> io::Result<Process> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let child = self
            .command()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let channel = Framed::new(UnixStream::from_std(ours)?, LengthDelimitedCodec::new());
        Ok(Process { child, channel })
    }
}

pub struct Process {
    child: Child,
    channel: Framed<UnixStream, LengthDelimitedCodec>,
}

impl Process {
    async fn send(&mut self, message: &impl Message) -> Result<(), Trouble> {
        let frame = Bytes::from(message.encode_to_vec());
        self.channel.send(frame).await.map_err(|_| Trouble::HungUp)
    }
}

impl Collector for Process {
    async fn send_start(&mut self, start: &Start) -> Result<(), Trouble> {
        self.send(start).await
    }

    async fn send_poll(&mut self, poll: Poll) -> Result<(), Trouble> {
        self.send(&poll).await
    }

    async fn receive(&mut self) -> Result<Update, Trouble> {
        let Some(Ok(frame)) = self.channel.next().await else {
            return Err(Trouble::HungUp);
        };
        let envelope = Envelope::decode(frame).map_err(|_| Trouble::HungUp)?;
        envelope.update.ok_or(Trouble::HungUp)
    }

    fn is_stuck_in_kernel(&self) -> bool {
        let Some(id) = self.child.id() else {
            return false;
        };
        let Ok(threads) = fs::read_dir(format!("/proc/{id}/task")) else {
            return false;
        };
        threads
            .flatten()
            .any(|thread| is_in_uninterruptible_sleep(&thread.path()))
    }

    async fn end(mut self) -> String {
        // This fails only when the process has ended already.
        let _ = self.child.start_kill();
        match self.child.wait().await {
            Ok(status) => match status.signal() {
                Some(signal) => format!("was killed by signal {signal}"),
                None => format!("ended with {status}"),
            },
            Err(error) => format!("is gone: {error}"),
        }
    }
}

fn is_in_uninterruptible_sleep(thread_directory: &Path) -> bool {
    let stat = fs::read_to_string(thread_directory.join("stat")).unwrap_or_default();
    // The state follows the thread's name, which is in parentheses and may itself hold some.
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with('D'))
}
