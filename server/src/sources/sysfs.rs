//! Reading sysfs. A file that is not there is simply absent; any other failure is noted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use gputopo_proto::v1::Cause;

use crate::sources::notes::{Notes, io_cause};

/// Attributes are at most one page, which is 64 KiB on Grace.
const MAX_FILE_BYTES: u64 = 64 * 1024;

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // With room for a whole attribute, the kernel hands it over in one piece.
    let mut bytes = Vec::with_capacity(8192);
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let padding = |character: char| character == '\0' || character.is_whitespace();
    Ok(String::from_utf8_lossy(&read_bytes(path)?)
        .trim_matches(padding)
        .to_owned())
}

pub fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// The names in a directory, sorted. Empty when it cannot be read.
pub fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// The entries named `<prefix><number>`, by number.
pub fn numbered(directory: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entry = |name: String| {
        Some((
            name.strip_prefix(prefix)?.parse().ok()?,
            directory.join(&name),
        ))
    };
    let mut entries: Vec<_> = names(directory).into_iter().filter_map(entry).collect();
    entries.sort();
    entries
}

/// The last part of the path that a symbolic link leads to.
pub fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

impl Notes {
    pub(super) fn file<T>(
        &mut self,
        path: &Path,
        read: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Option<T> {
        let error = match read(path) {
            Ok(contents) => return Some(contents),
            Err(error) => error,
        };
        if !matches!(io_cause(&error), Cause::NotFound | Cause::NotSupported) {
            self.note(io_cause(&error), format!("{}: {error}", path.display()));
        }
        None
    }

    pub(super) fn text(&mut self, path: PathBuf) -> Option<String> {
        self.file(&path, read_text).filter(|text| !text.is_empty())
    }

    pub(super) fn parsed<T>(
        &mut self,
        path: PathBuf,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(path.clone())?;
        let value = parse(&text);
        if value.is_none() {
            let start: String = text.chars().take(40).collect();
            self.note(
                Cause::Malformed,
                format!("{}: unexpected content {start:?}", path.display()),
            );
        }
        value
    }

    pub(super) fn value<T: FromStr>(&mut self, path: PathBuf) -> Option<T> {
        self.parsed(path, |text| text.parse().ok())
    }
}
