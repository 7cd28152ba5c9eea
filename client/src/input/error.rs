//! The error that every reader of input gives.

use std::fmt::Display;

/// The most of its input that a message quotes.
const MAX_EXCERPT_CHARACTERS: usize = 60;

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

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(InputErrorKind::TooLarge, message)
    }

    /// The same error, with the place where it was found in front of its text.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    pub(crate) fn at_line(self, number: usize) -> Self {
        self.at(format_args!("line {number}"))
    }
}

/// An `Err` of the kind [`InputErrorKind::Invalid`], from format arguments.
macro_rules! invalid {
    ($($arguments:tt)*) => { Err($crate::input::InputError::invalid(format!($($arguments)*))) };
}
pub(crate) use invalid;

/// An `Err` of the kind [`InputErrorKind::TooLarge`], from format arguments.
macro_rules! too_large {
    ($($arguments:tt)*) => { Err($crate::input::InputError::too_large(format!($($arguments)*))) };
}
pub(crate) use too_large;

/// The start of `text`, to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_changes_the_text_and_not_the_kind() {
        let error = InputError::too_large("too many").at_line(3).at("hosts");
        assert_eq!(error.to_string(), "hosts: line 3: too many");
        assert_eq!(error.kind(), InputErrorKind::TooLarge);
    }

    #[test]
    fn only_a_long_excerpt_is_cut() {
        let longest = "é".repeat(MAX_EXCERPT_CHARACTERS);
        assert_eq!(excerpt(&longest), format!("`{longest}`"));
        assert_eq!(excerpt(&format!("{longest}x")), format!("`{longest}…`"));
    }
}
