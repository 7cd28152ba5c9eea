//! Writing a file so that a reader sees the old one or the new one, and never part of either.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The temporary file's name starts with a dot, which Node Feature Discovery skips.
pub fn write(
    path: &Path,
    contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let attempt = || {
        let directory =
            path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let temporary = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?;
        let mut writer = BufWriter::new(temporary.as_file());
        contents(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        temporary.persist(path)?;
        Ok(())
    };
    attempt().map_err(|error: io::Error| {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
    })
}
