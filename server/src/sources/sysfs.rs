//! Reads sysfs. A file that is not there is simply absent; any other failure is noted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use gputopo_proto::v1::Cause;

use crate::sources::notes::{Notes, io_cause};

/// Attributes are at most one page, which is 64 KiB on Grace.
const MAX_FILE_BYTES: u64 = 64 * 1024;
/// With room for a whole attribute, the kernel hands it over in one piece.
const FIRST_READ_BYTES: usize = 8192;
/// How much of a malformed file is quoted in its problem.
const QUOTED_CHARACTERS: usize = 40;

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file's text, without the white space and NULs around it.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read_bytes(path)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_matches(is_padding).to_owned())
}

fn is_padding(character: char) -> bool {
    character == '\0' || character.is_whitespace()
}

pub fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

pub fn parse_hex_u32(text: &str) -> Option<u32> {
    parse_hex(text)?.try_into().ok()
}

/// The names in a directory, sorted. There are none when it cannot be read.
pub fn names(directory: &Path) -> Vec<String> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Vec::new();
    };
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// An entry whose name ends in a number, such as `cpu12`.
pub struct Numbered {
    pub number: u32,
    pub path: PathBuf,
}

/// The entries named `<prefix><number>`, in the order of their numbers.
pub fn numbered(directory: &Path, prefix: &str) -> Vec<Numbered> {
    let mut entries = Vec::new();
    for name in names(directory) {
        if let Some(Ok(number)) = name.strip_prefix(prefix).map(str::parse) {
            let path = directory.join(name);
            entries.push(Numbered { number, path });
        }
    }
    entries.sort_by_key(|entry| entry.number);
    entries
}

/// The last part of the path that a symbolic link leads to.
pub fn link_name(link: &Path) -> Option<String> {
    let target = fs::read_link(link).ok()?;
    Some(target.file_name()?.to_str()?.to_owned())
}

impl Notes {
    /// What `read` makes of a file. A failure is noted, unless the device just lacks the file.
    pub(super) fn file<T>(
        &mut self,
        path: &Path,
        read: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Option<T> {
        let contents = read(path);
        if let Err(error) = &contents
            && !matches!(io_cause(error), Cause::NotFound | Cause::NotSupported)
        {
            self.note_file(path, error);
        }
        contents.ok()
    }

    /// A file's text. An empty file counts as absent.
    pub(super) fn text(&mut self, path: impl AsRef<Path>) -> Option<String> {
        let text = self.file(path.as_ref(), read_text)?;
        (!text.is_empty()).then_some(text)
    }

    /// What `parse` makes of a file's text. Text that it refuses is noted as malformed.
    pub(super) fn parsed<T>(
        &mut self,
        path: PathBuf,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(&path)?;
        let value = parse(&text);
        if value.is_none() {
            let start: String = text.chars().take(QUOTED_CHARACTERS).collect();
            let detail = format!("{}: unexpected content {start:?}", path.display());
            self.note(Cause::Malformed, detail);
        }
        value
    }

    /// The one value that a file holds.
    pub(super) fn value<T: FromStr>(&mut self, path: PathBuf) -> Option<T> {
        self.parsed(path, |text| text.parse().ok())
    }
}
