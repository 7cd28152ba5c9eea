//! Standard output and standard error, whose readers may go away, as `head` does.

use std::io::{self, Stdout, Write};

use gputopo_shared::text::printable;

/// Writes a line on standard error, which may be closed.
pub fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// What a command does once nobody reads its output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenUnread {
    /// It runs to its end, because its exit status is a verdict that a script may rely on.
    Finish,
    /// Its next write fails. This is for commands that would otherwise never end.
    Stop,
}

pub struct Output {
    stdout: Stdout,
    when_unread: WhenUnread,
}

impl Output {
    pub fn new(when_unread: WhenUnread) -> Self {
        Self {
            stdout: io::stdout(),
            when_unread,
        }
    }

    fn is_ignored(&self, error: &io::Error) -> bool {
        self.when_unread == WhenUnread::Finish && error.kind() == io::ErrorKind::BrokenPipe
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.stdout.write(bytes) {
            Err(error) if self.is_ignored(&error) => Ok(bytes.len()),
            outcome => outcome,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.stdout.flush() {
            Err(error) if self.is_ignored(&error) => Ok(()),
            outcome => outcome,
        }
    }
}
