//! Text files, whichever system wrote them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use super::error::{InputError, InputErrorKind, too_large};

pub(crate) const MIB: u64 = 1 << 20;

/// How much of a file is read before its size limit is chosen.
const PREVIEW_BYTES: u64 = 1024;

/// A file's text; `-` is standard input. `limit_for` gives the size limit from the first bytes.
pub(crate) fn read_text(
    path: &Path,
    limit_for: impl Fn(&[u8]) -> u64,
) -> Result<String, InputError> {
    let file = open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    read_more(&file, PREVIEW_BYTES, &mut bytes)?;

    let limit_bytes = limit_for(&bytes);
    check_size(file.metadata().map_err(unreadable)?.len(), limit_bytes)?;
    // A pipe has no size to ask for, so only reading past the limit shows that it is too large.
    read_more(&file, limit_bytes, &mut bytes)?;
    check_size(bytes.len() as u64, limit_bytes)?;
    Ok(decode(&bytes).into_owned())
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    }
}

fn read_more(file: &File, most_bytes: u64, bytes: &mut Vec<u8>) -> Result<usize, InputError> {
    file.take(most_bytes).read_to_end(bytes).map_err(unreadable)
}

fn check_size(size_bytes: u64, limit_bytes: u64) -> Result<(), InputError> {
    if size_bytes > limit_bytes {
        return too_large!("larger than the limit of {} MiB", limit_bytes / MIB);
    }
    Ok(())
}

fn unreadable(error: io::Error) -> InputError {
    InputError::new(InputErrorKind::Unreadable, error.to_string())
}

/// Decodes UTF-8, or the UTF-16 that PowerShell writes where a byte-order mark selects it.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    text
}

/// Each line after its number. A line may end with LF, CRLF or CR alone.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(lines)
}

/// Like [`numbered_lines`], without `#` comments, surrounding spaces and empty lines.
pub(crate) fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    numbered_lines(text)
        .map(|(number, line)| (number, without_comment(line).trim()))
        .filter(|(_, line)| !line.is_empty())
}

fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(content, _)| content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind_of_error(path: &Path) -> InputErrorKind {
        read_text(path, |_| MIB).unwrap_err().kind()
    }

    #[test]
    fn a_missing_file_and_a_folder_are_unreadable() {
        let folder = tempfile::tempdir().unwrap();
        let missing = folder.path().join("missing");
        assert_eq!(kind_of_error(&missing), InputErrorKind::Unreadable);
        assert_eq!(kind_of_error(folder.path()), InputErrorKind::Unreadable);
    }

    #[test]
    fn a_file_may_reach_its_limit_but_not_pass_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MIB).unwrap();
        assert_eq!(read_text(file.path(), |_| MIB).unwrap().len() as u64, MIB);
        file.as_file().set_len(MIB + 1).unwrap();
        assert_eq!(kind_of_error(file.path()), InputErrorKind::TooLarge);
    }

    #[test]
    fn a_file_with_no_end_is_too_large() {
        let endless = Path::new("/dev/zero");
        assert_eq!(kind_of_error(endless), InputErrorKind::TooLarge);
    }
}
