//! The PEM files, and what they hold.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::expiry::Validity;

/// The three PEM files that one side of mutual TLS needs.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// Our certificate, followed by any intermediates.
    pub certificate: PathBuf,
    /// That certificate's private key, which must not be encrypted.
    pub key: PathBuf,
    /// The authorities that the other side's certificate must come from.
    pub authority: PathBuf,
}

/// One of the [`TlsFiles`] cannot be read, is out of date, or does not fit the others. The message
/// begins with that file's path.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct TlsError {
    path: PathBuf,
    cause: String,
}

impl TlsError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        Self {
            path: path.into(),
            cause: cause.to_string(),
        }
    }
}

/// The contents of the [`TlsFiles`].
#[derive(PartialEq)]
pub(super) struct Material {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
    authorities: Vec<CertificateDer<'static>>,
}

impl Material {
    pub(super) fn read(files: &TlsFiles) -> Result<Self, TlsError> {
        Ok(Self {
            chain: read_certificates(&files.certificate)?,
            key: read_key(&files.key)?,
            authorities: read_certificates(&files.authority)?,
        })
    }

    pub(super) fn roots(&self) -> Result<RootCertStore, rustls::Error> {
        let mut roots = RootCertStore::empty();
        for authority in &self.authorities {
            roots.add(authority.clone())?;
        }
        Ok(roots)
    }

    pub(super) fn expiry_warnings(&self, files: &TlsFiles) -> Vec<String> {
        // A chain is good until its first link expires. Of several authorities, any one will do.
        let chain = validities(&self.chain).min_by_key(|validity| validity.end);
        let authority = validities(&self.authorities).max_by_key(|validity| validity.end);
        let warnings = [
            expiry_warning(&files.certificate, chain),
            expiry_warning(&files.authority, authority),
        ];
        warnings.into_iter().flatten().collect()
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| TlsError::new(path, cause))?;
    if certificates.is_empty() {
        return Err(TlsError::new(path, "holds no PEM certificate"));
    }
    Ok(certificates)
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path)
        .map_err(|cause| TlsError::new(path, format!("no unencrypted PEM key: {cause}")))
}

fn validities(certificates: &[CertificateDer]) -> impl Iterator<Item = Validity> {
    certificates.iter().filter_map(Validity::of)
}

fn expiry_warning(path: &Path, validity: Option<Validity>) -> Option<String> {
    let warning = validity?.warning(SystemTime::now())?;
    Some(format!(
        "the TLS certificate in {} {warning}",
        path.display()
    ))
}
