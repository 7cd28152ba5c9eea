//! Writing a file so that a reader sees the old one or the new one, and never part of either.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

/// The kernel follows no more links than this either.
const MAX_LINKS_FOLLOWED: usize = 40;

/// Replaces the file that `path` leads to, and keeps its owner and mode. A device, a pipe or a
/// name such as `/dev/stdout` cannot be replaced, and is written to instead.
///
/// The new file has no name until it is whole, so a signal leaves nothing behind. Where the file
/// system cannot do that, its name starts with a dot, which Node Feature Discovery skips.
pub fn write(
    path: &Path,
    contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    replace_or_append(path, contents).map_err(|error| {
        let message = format!("cannot write {}: {error}", path.display());
        io::Error::new(error.kind(), message)
    })
}

fn replace_or_append(
    path: &Path,
    contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let Some(target) = file_to_replace(path)? else {
        let file = File::options().append(true).open(path)?;
        return fill(&file, contents);
    };
    let replacement = AtomicWriteFile::open(target)?;
    fill(replacement.as_file(), contents)?;
    replacement.commit()
}

fn fill(
    file: &File,
    contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    contents(&mut writer)?;
    writer.into_inner()?;
    Ok(())
}

/// The regular file, present or not, at the end of `path`'s symbolic links. `None` when the path
/// leads to anything else.
fn file_to_replace(path: &Path) -> io::Result<Option<PathBuf>> {
    // The kernel walks the path first, so that its rules on other users' links in /tmp apply.
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => return Ok(None),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut target = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS_FOLLOWED {
        if !target.is_symlink() {
            return Ok(Some(target));
        }
        let directory = target.parent().unwrap_or(&target);
        // A link in /proc stands for an open file, which its process would go on using.
        if rustix::fs::statfs(directory)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
            return Ok(None);
        }
        target = directory.join(fs::read_link(&target)?);
    }
    Err(rustix::io::Errno::LOOP.into())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    use rustix::fs::{CWD, Mode, OFlags};

    use super::*;

    fn write_text(path: &Path, text: &str) {
        write(path, |file| file.write_all(text.as_bytes())).unwrap();
    }

    #[test]
    fn a_link_stays_and_its_target_keeps_its_mode() {
        let directory = tempfile::tempdir().unwrap();
        let link = directory.path().join("link");
        let target = directory.path().join("target");
        symlink("target", &link).unwrap();
        write_text(&link, "first");
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        write_text(&link, "second");

        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), "second");
        assert_eq!(
            target.metadata().unwrap().permissions().mode() & 0o777,
            0o640
        );
    }

    #[test]
    fn a_pipe_is_written_to() {
        let directory = tempfile::tempdir().unwrap();
        let pipe = directory.path().join("pipe");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        let reader = rustix::fs::open(&pipe, OFlags::NONBLOCK, Mode::empty()).unwrap();
        write_text(&pipe, "through");

        let mut text = String::new();
        File::from(reader).read_to_string(&mut text).unwrap();
        assert_eq!(text, "through");
        assert!(pipe.metadata().unwrap().file_type().is_fifo());
    }

    #[test]
    fn an_open_file_named_by_its_descriptor_is_added_to() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"earlier, ").unwrap();
        write_text(
            Path::new(&format!("/proc/self/fd/{}", log.as_raw_fd())),
            "later",
        );
        assert_eq!(fs::read_to_string(&log).unwrap(), "earlier, later");
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        write_text(&path, "old");
        let failure = write(&path, |file| {
            file.write_all(&[0; 100_000])?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(failure.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}
