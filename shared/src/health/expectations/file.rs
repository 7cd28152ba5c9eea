//! Expectations as a TOML file.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use super::Expectations;
use crate::text::printable;

const MAX_FILE_MIB: u64 = 4;

/// What is wrong with an expectations file, and on which line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ExpectationsError(String);

fn error(cause: impl ToString) -> ExpectationsError {
    ExpectationsError(printable(&cause.to_string()).into())
}

impl Expectations {
    /// Reads a file, in UTF-8 or in the UTF-16 that PowerShell writes.
    ///
    /// # Errors
    ///
    /// It fails if the file cannot be read, is larger than 4 MiB, or holds a mistake.
    pub fn read(path: &Path) -> Result<Self, ExpectationsError> {
        let parsed = read_text(path).and_then(|text| text.parse());
        parsed.map_err(|cause| error(format!("{}: {cause}", path.display())))
    }

    /// The text of a file that holds these expectations.
    pub fn to_toml(&self) -> String {
        // Every key is text, and every value is one that TOML has.
        toml::to_string(self).unwrap_or_default()
    }
}

fn read_text(path: &Path) -> Result<String, ExpectationsError> {
    let limit_bytes = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(error)?;
    file.take(limit_bytes + 1)
        .read_to_end(&mut bytes)
        .map_err(error)?;
    if bytes.len() as u64 > limit_bytes {
        return Err(error(format!(
            "larger than the limit of {MAX_FILE_MIB} MiB"
        )));
    }
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    // A command that fails leaves such a file behind, and every node would pass it.
    if text.trim().is_empty() {
        return Err(error("the file is empty"));
    }
    Ok(text.into())
}

impl FromStr for Expectations {
    type Err = ExpectationsError;

    fn from_str(text: &str) -> Result<Self, ExpectationsError> {
        toml::from_str(text).map_err(|mistake| {
            let start = mistake.span().map_or(0, |span| span.start);
            let line_breaks = text.bytes().take(start).filter(|byte| *byte == b'\n');
            error(format!(
                "line {}: {}",
                line_breaks.count() + 1,
                mistake.message()
            ))
        })
    }
}
