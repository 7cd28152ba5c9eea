//! The directory that holds each certificate as `NAME.crt`, and its key as `NAME.key`.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use rcgen::{Certificate, KeyPair};

const DIRECTORY_MODE: u32 = 0o755;
const CERTIFICATE_MODE: u32 = 0o644;
const KEY_MODE: u32 = 0o600;

pub struct Store<'a> {
    directory: &'a Path,
}

impl<'a> Store<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self { directory }
    }

    pub fn certificate_path(&self, name: &str) -> PathBuf {
        self.directory.join(format!("{name}.crt"))
    }

    fn key_path(&self, name: &str) -> PathBuf {
        self.directory.join(format!("{name}.key"))
    }

    /// One file alone is an error, because its pair can be neither completed nor replaced.
    pub fn has_pair(&self, name: &str) -> Result<bool> {
        let has_certificate = self.certificate_path(name).symlink_metadata().is_ok();
        let has_key = self.key_path(name).symlink_metadata().is_ok();
        ensure!(
            has_certificate == has_key,
            "{} holds only one of {name}.crt and {name}.key; nothing is ever overwritten",
            self.directory.display()
        );
        Ok(has_key)
    }

    pub fn create_directory(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(DIRECTORY_MODE)
            .create(self.directory)
            .with_context(|| self.directory.display().to_string())
    }

    /// Names each file on `out` once it is written.
    pub fn write_pair(
        &self,
        name: &str,
        certificate: &Certificate,
        key: &KeyPair,
        out: &mut impl Write,
    ) -> Result<()> {
        create(&self.key_path(name), KEY_MODE, &key.serialize_pem(), out)?;
        let path = self.certificate_path(name);
        create(&path, CERTIFICATE_MODE, &certificate.pem(), out)
    }

    pub fn read_certificate(&self, name: &str) -> Result<String> {
        read(&self.certificate_path(name))
    }

    pub fn read_key(&self, name: &str) -> Result<String> {
        read(&self.key_path(name))
    }
}

fn create(path: &Path, mode: u32, contents: &str, out: &mut impl Write) -> Result<()> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)
        .and_then(|mut file| file.write_all(contents.as_bytes()))
        .with_context(|| path.display().to_string())?;
    Ok(writeln!(out, "wrote {}", path.display())?)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| path.display().to_string())
}
