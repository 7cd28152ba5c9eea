//! Reading the arguments and files that people give us, and saying what is wrong with them.

mod error;
mod text;

pub use error::{InputError, InputErrorKind};
pub(crate) use error::{excerpt, invalid, too_large};
pub(crate) use text::{MIB, content_lines, decode, numbered_lines, read_text};
