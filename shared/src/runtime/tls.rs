//! Mutual TLS, from PEM files that may be replaced while we run.

mod expiry;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use expiry::Validity;

/// The name in every agent's certificate, so that agents reached by IP address verify.
pub const SERVICE_NAME: &str = "gputopo";

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_REMINDER_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// Our certificate, then any intermediates.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities that the other side's certificate must come from.
    pub authority: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct TlsError {
    path: PathBuf,
    cause: String,
}

fn error(path: &Path, cause: impl ToString) -> TlsError {
    TlsError {
        path: path.into(),
        cause: cause.to_string(),
    }
}

#[derive(PartialEq)]
struct Material {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    authorities: Vec<CertificateDer<'static>>,
}

impl Material {
    fn read(files: &TlsFiles) -> Result<Self, TlsError> {
        let certificates = |path: &Path| {
            let all = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            Some(all.map_err(|cause| error(path, cause))?)
                .filter(|all| !all.is_empty())
                .ok_or_else(|| error(path, "holds no PEM certificate"))
        };
        Ok(Self {
            chain: certificates(&files.certificate)?,
            key: PrivateKeyDer::from_pem_file(&files.key)
                .map_err(|cause| error(&files.key, format!("no unencrypted PEM key: {cause}")))?,
            authorities: certificates(&files.authority)?,
        })
    }

    fn expiry_warnings(&self, files: &TlsFiles) -> Vec<String> {
        // A chain ends with its first link to expire. Of several authorities, any one will do.
        let chain = self
            .chain
            .iter()
            .filter_map(Validity::of)
            .min_by_key(|validity| validity.end);
        let authority = self
            .authorities
            .iter()
            .filter_map(Validity::of)
            .max_by_key(|validity| validity.end);
        let mut warnings = Vec::new();
        for (path, validity) in [(&files.certificate, chain), (&files.authority, authority)] {
            if let Some(warning) = validity.and_then(|validity| validity.warning(SystemTime::now()))
            {
                warnings.push(format!(
                    "the TLS certificate in {} {warning}",
                    path.display()
                ));
            }
        }
        warnings
    }
}

type Build<Config> =
    dyn Fn(&Material, Arc<RootCertStore>) -> Result<Config, rustls::Error> + Send + Sync;

/// A configuration that follows its files. A bad new set of files leaves the old one in use.
pub struct Rotating<Config> {
    files: TlsFiles,
    build: Box<Build<Config>>,
    state: Mutex<State<Config>>,
}

struct State<Config> {
    checked_at: Instant,
    loaded: Loaded<Config>,
    /// What was last logged about expiry, so that it is repeated only now and then.
    expiry_warnings: Vec<String>,
    warned_at: Instant,
}

struct Loaded<Config> {
    material: Material,
    issued_by_own_authority: bool,
    config: Arc<Config>,
}

impl<Config> Loaded<Config> {
    fn new(files: &TlsFiles, material: Material, build: &Build<Config>) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        for authority in &material.authorities {
            roots
                .add(authority.clone())
                .map_err(|cause| error(&files.authority, cause))?;
        }
        let issued_by_own_authority = verify::own_chain(&material.chain, &roots)
            .map_err(|cause| error(&files.certificate, cause))?;
        let config = build(&material, roots.into()).map_err(|cause| {
            error(
                &files.key,
                format!("does not fit {}: {cause}", files.certificate.display()),
            )
        })?;
        Ok(Self {
            material,
            issued_by_own_authority,
            config: config.into(),
        })
    }
}

impl<Config: 'static> Rotating<Config> {
    fn load(files: TlsFiles, build: Box<Build<Config>>) -> Result<Self, TlsError> {
        let loaded = Loaded::new(&files, Material::read(&files)?, &build)?;
        let state = State {
            checked_at: Instant::now(),
            loaded,
            expiry_warnings: Vec::new(),
            warned_at: Instant::now(),
        };
        Ok(Self {
            files,
            build,
            state: Mutex::new(state),
        })
    }

    fn state(&self) -> MutexGuard<'_, State<Config>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The configuration for a new connection.
    pub fn current(&self) -> Arc<Config> {
        if self.state().checked_at.elapsed() >= RELOAD_INTERVAL {
            self.refresh();
        }
        self.state().loaded.config.clone()
    }

    /// Reads the files again, and logs a warning if a certificate is running out.
    pub fn refresh(&self) {
        let mut state = self.state();
        state.checked_at = Instant::now();
        if let Err(error) = self.reload(&mut state.loaded) {
            tracing::warn!("keeping the TLS certificate in use: {error}");
        }
        let warnings = state.loaded.material.expiry_warnings(&self.files);
        if warnings != state.expiry_warnings
            || state.warned_at.elapsed() >= EXPIRY_REMINDER_INTERVAL
        {
            warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            state.expiry_warnings = warnings;
            state.warned_at = Instant::now();
        }
    }

    fn reload(&self, loaded: &mut Loaded<Config>) -> Result<(), TlsError> {
        let material = Material::read(&self.files)?;
        if material != loaded.material {
            let new = Loaded::new(&self.files, material, &self.build)?;
            if loaded.issued_by_own_authority && !new.issued_by_own_authority {
                return Err(error(
                    &self.files.certificate,
                    "was not issued by the authority",
                ));
            }
            *loaded = new;
            tracing::info!("loaded a new TLS certificate");
        }
        Ok(())
    }
}

fn provider() -> Arc<CryptoProvider> {
    use aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
    // The cheapest first, because a sweep of a cluster is mostly handshakes.
    let kx_groups = vec![X25519, X25519MLKEM768, SECP256R1, SECP384R1];
    Arc::new(CryptoProvider {
        kx_groups,
        ..aws_lc_rs::default_provider()
    })
}

pub type ServerTls = Rotating<ServerConfig>;
pub type ClientTls = Rotating<ClientConfig>;

impl ServerTls {
    /// Admits only clients whose certificate lists the `clientAuth` usage.
    pub fn server(files: TlsFiles) -> Result<Self, TlsError> {
        let build = |material: &Material, roots| {
            let mut config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verify::Peer::new(roots, None))
                .with_single_cert(material.chain.clone(), material.key.clone_key())?;
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            // A resumed session would skip the certificate checks.
            config.send_tls13_tickets = 0;
            Ok(config)
        };
        Self::load(files, Box::new(build))
    }
}

impl ClientTls {
    /// Accepts agents whose certificate holds `server_name`; with none given, [`SERVICE_NAME`] or
    /// the host that was dialled.
    pub fn client(
        files: TlsFiles,
        server_name: Option<ServerName<'static>>,
    ) -> Result<Self, TlsError> {
        let build = move |material: &Material, roots| {
            let mut config = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(verify::Peer::new(roots, server_name.clone()))
                .with_client_auth_cert(material.chain.clone(), material.key.clone_key())?;
            config.alpn_protocols = vec![b"h2".into()];
            config.resumption = rustls::client::Resumption::disabled();
            Ok(config)
        };
        Self::load(files, Box::new(build))
    }
}
