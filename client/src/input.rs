//! Reading the files that people give us.

use std::fs::File;
use std::io::{self, Read};
use std::{os::fd::AsFd, path::Path};

/// What is wrong with an argument or a file. Its text says where, for a person to read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InputError {
    kind: InputErrorKind,
    message: String,
}

/// The kinds of [`InputError`], for a program to tell a mistake from an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputErrorKind {
    /// The text or the request makes no sense. It will fail again until it is corrected.
    Invalid,
    /// It names a node, a GPU or a partition that the view does not have.
    UnknownName,
    /// It is past a limit on its size.
    TooLarge,
    /// A file could not be read.
    Unreadable,
    /// A DNS name could not be looked up. A later try may succeed.
    LookupFailed,
}

impl InputError {
    /// Which kind of error this is.
    pub fn kind(&self) -> InputErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: InputErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(InputErrorKind::Invalid, message)
    }

    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    pub(crate) fn at_line(self, number: usize) -> Self {
        self.at(format_args!("line {number}"))
    }
}

/// An `Err(InputError)` from format arguments.
macro_rules! invalid {
    ($($arguments:tt)*) => { Err($crate::input::InputError::invalid(format!($($arguments)*))) };
}
pub(crate) use invalid;

pub(crate) const MIB: u64 = 1 << 20;

/// The start of `text`, to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!(
        "`{start}{}`",
        if start.len() < text.len() { "…" } else { "" }
    )
}

/// A file's text; `-` is standard input. `limit_for` gives the size limit from the first bytes.
pub(crate) fn read_text(
    path: &Path,
    limit_for: impl Fn(&[u8]) -> u64,
) -> Result<String, InputError> {
    let read = || {
        let file = if path == Path::new("-") {
            File::from(io::stdin().as_fd().try_clone_to_owned()?)
        } else {
            File::open(path)?
        };
        let mut bytes = Vec::new();
        (&file).take(1024).read_to_end(&mut bytes)?;
        let limit_bytes = limit_for(&bytes);
        if file.metadata()?.len() > limit_bytes
            || (&file).take(limit_bytes).read_to_end(&mut bytes)? as u64 == limit_bytes
        {
            return Err(io::Error::other(format!(
                "larger than the limit of {} MiB",
                limit_bytes / MIB
            )));
        }
        Ok(bytes)
    };
    read()
        .map(|bytes| decode(&bytes).into_owned())
        .map_err(|error| InputError::new(InputErrorKind::Unreadable, error.to_string()))
}

/// UTF-8, unless a byte-order mark selects UTF-16, as PowerShell writes.
pub(crate) fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Lines and their numbers, whichever system ended them.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(
        text.lines()
            .flat_map(|line| line.trim_end_matches('\r').split('\r')),
    )
}

/// The lines of a typed file that say something, without their `#` comments.
pub(crate) fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = numbered_lines(text)
        .map(|(number, line)| (number, line.split('#').next().unwrap_or(line).trim()));
    lines.filter(|(_, line)| !line.is_empty())
}
