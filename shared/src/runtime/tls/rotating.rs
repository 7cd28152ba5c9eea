//! Keeping a configuration in step with its files.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustls::RootCertStore;

use super::files::{Material, TlsError, TlsFiles};
use super::verify::{self, Issuer};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_REMINDER_INTERVAL: Duration = Duration::from_secs(3600);

/// Makes one side's configuration from what the files hold.
type Build<Config> =
    dyn Fn(&Material, Arc<RootCertStore>) -> Result<Config, rustls::Error> + Send + Sync;

/// A rustls configuration that follows its files, so that certificates can be renewed without a
/// restart. When the new files are bad, it logs a warning and keeps the old ones in use.
pub struct Rotating<Config> {
    files: TlsFiles,
    build: Box<Build<Config>>,
    state: Mutex<State<Config>>,
}

struct State<Config> {
    checked_at: Instant,
    loaded: Loaded<Config>,
    expiry_reminder: Reminder,
}

impl<Config: 'static> Rotating<Config> {
    pub(super) fn load(files: TlsFiles, build: Box<Build<Config>>) -> Result<Self, TlsError> {
        let loaded = Loaded::new(&files, Material::read(&files)?, &build)?;
        let state = State {
            checked_at: Instant::now(),
            loaded,
            expiry_reminder: Reminder::new(),
        };
        Ok(Self {
            files,
            build,
            state: Mutex::new(state),
        })
    }

    /// The configuration for a new connection. This reads the files again, once a second at most.
    pub fn current(&self) -> Arc<Config> {
        if self.state().checked_at.elapsed() >= RELOAD_INTERVAL {
            self.refresh();
        }
        self.state().loaded.config.clone()
    }

    /// Reads the files again now, and logs a warning if a certificate is running out.
    pub fn refresh(&self) {
        let mut state = self.state();
        state.checked_at = Instant::now();
        if let Err(error) = self.reload(&mut state.loaded) {
            tracing::warn!("keeping the TLS certificate in use: {error}");
        }
        let warnings = state.loaded.material.expiry_warnings(&self.files);
        state.expiry_reminder.log(warnings);
    }

    fn reload(&self, loaded: &mut Loaded<Config>) -> Result<(), TlsError> {
        let material = Material::read(&self.files)?;
        if material == loaded.material {
            return Ok(());
        }
        let new = Loaded::new(&self.files, material, &self.build)?;
        if loaded.issuer == Issuer::OurAuthority && new.issuer == Issuer::Other {
            let cause = "was not issued by the authority";
            return Err(TlsError::new(&self.files.certificate, cause));
        }
        *loaded = new;
        tracing::info!("loaded a new TLS certificate");
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State<Config>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Shows the paths of the files, and nothing of the key.
impl<Config> fmt::Debug for Rotating<Config> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Rotating")
            .field("files", &self.files)
            .finish_non_exhaustive()
    }
}

/// One set of files that has passed the checks, and the configuration made from it.
struct Loaded<Config> {
    material: Material,
    issuer: Issuer,
    config: Arc<Config>,
}

impl<Config> Loaded<Config> {
    fn new(files: &TlsFiles, material: Material, build: &Build<Config>) -> Result<Self, TlsError> {
        let roots = material
            .roots()
            .map_err(|cause| TlsError::new(&files.authority, cause))?;
        let issuer = verify::check_own_chain(&material.chain, &roots)
            .map_err(|cause| TlsError::new(&files.certificate, cause))?;
        let config = build(&material, roots.into()).map_err(|cause| {
            let certificate = files.certificate.display();
            TlsError::new(&files.key, format!("does not fit {certificate}: {cause}"))
        })?;
        Ok(Self {
            material,
            issuer,
            config: config.into(),
        })
    }
}

/// Logs warnings when they change, and repeats them only now and then.
struct Reminder {
    logged: Vec<String>,
    logged_at: Instant,
}

impl Reminder {
    fn new() -> Self {
        Self {
            logged: Vec::new(),
            logged_at: Instant::now(),
        }
    }

    fn log(&mut self, warnings: Vec<String>) {
        if warnings == self.logged && self.logged_at.elapsed() < EXPIRY_REMINDER_INTERVAL {
            return;
        }
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        self.logged = warnings;
        self.logged_at = Instant::now();
    }
}
