//! The settings of each side.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::files::{Material, TlsError, TlsFiles};
use super::provider::provider;
use super::rotating::Rotating;
use super::verify::PeerVerifier;

/// The TLS settings of a program that accepts connections.
pub type ServerTls = Rotating<ServerConfig>;

/// The TLS settings of a program that connects to agents.
pub type ClientTls = Rotating<ClientConfig>;

impl ServerTls {
    /// Loads `files`, to admit only clients whose certificate comes from the authority and lists
    /// the `clientAuth` usage.
    ///
    /// # Errors
    ///
    /// A file cannot be read, our certificate is out of date, or the key does not fit it.
    pub fn server(files: TlsFiles) -> Result<Self, TlsError> {
        Self::load(files, Box::new(server_config))
    }
}

impl ClientTls {
    /// Loads `files`, to accept only agents whose certificate comes from the authority and holds
    /// `server_name`. With no name given, it must hold either
    /// [`SERVICE_NAME`](super::verify::SERVICE_NAME) or the host that was dialled.
    ///
    /// # Errors
    ///
    /// A file cannot be read, our certificate is out of date, or the key does not fit it.
    pub fn client(
        files: TlsFiles,
        server_name: Option<ServerName<'static>>,
    ) -> Result<Self, TlsError> {
        Self::load(
            files,
            Box::new(move |material, roots| client_config(material, roots, server_name.clone())),
        )
    }
}

fn server_config(
    material: &Material,
    roots: Arc<RootCertStore>,
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(PeerVerifier::new(roots, None))
        .with_single_cert(material.chain.clone(), material.key.clone_key())?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    // A resumed session would skip the certificate checks.
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn client_config(
    material: &Material,
    roots: Arc<RootCertStore>,
    server_name: Option<ServerName<'static>>,
) -> Result<ClientConfig, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(PeerVerifier::new(roots, server_name))
        .with_client_auth_cert(material.chain.clone(), material.key.clone_key())?;
    config.alpn_protocols = vec![b"h2".into()];
    config.resumption = Resumption::disabled();
    Ok(config)
}
