//! Which certificates we accept. webpki does the checking; this file says what to ask of it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage};

use super::provider::provider;

/// The name in every agent's certificate, which lets a client verify an agent that it reaches by IP
/// address.
pub const SERVICE_NAME: &str = "gputopo";

/// The object id of `clientAuth`, 1.3.6.1.5.5.7.3.2.
const CLIENT_AUTH: &[u8] = &[43, 6, 1, 5, 5, 7, 3, 2];

fn verify_chain(
    end_entity: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &RootCertStore,
    now: UnixTime,
    usage: KeyUsage,
) -> Result<(), webpki::Error> {
    let algorithms = provider().signature_verification_algorithms.all;
    let certificate = EndEntityCert::try_from(end_entity)?;
    let revocation_lists = None;
    let extra_check = None;
    certificate
        .verify_for_usage(
            algorithms,
            &roots.roots,
            intermediates,
            now,
            usage,
            revocation_lists,
            extra_check,
        )
        .map(drop)
}

/// Who issued our own certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Issuer {
    /// An authority that we accept from the other side too.
    OurAuthority,
    /// This is no fault: a site may have one authority for agents and another for clients.
    Other,
}

/// Refuses our own certificate when it is out of date, and otherwise says who issued it.
pub(super) fn check_own_chain(
    chain: &[CertificateDer],
    roots: &RootCertStore,
) -> Result<Issuer, &'static str> {
    let Some((end_entity, intermediates)) = chain.split_first() else {
        return Ok(Issuer::Other);
    };
    let now = UnixTime::now();
    let verdict = verify_chain(
        end_entity,
        intermediates,
        roots,
        now,
        KeyUsage::server_auth(),
    )
    .or_else(|_| {
        verify_chain(
            end_entity,
            intermediates,
            roots,
            now,
            KeyUsage::client_auth(),
        )
    });
    match verdict {
        Ok(()) => Ok(Issuer::OurAuthority),
        Err(webpki::Error::CertExpired { .. }) => Err("the certificate has expired"),
        Err(webpki::Error::CertNotValidYet { .. }) => Err("the certificate is not valid yet"),
        Err(_) => Ok(Issuer::Other),
    }
}

/// Checks the other side's certificate, for a server or for a client.
#[derive(Debug)]
pub(super) struct PeerVerifier {
    roots: Arc<RootCertStore>,
    /// The only name that a client accepts, if it was given one.
    server_name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PeerVerifier {
    pub(super) fn new(
        roots: Arc<RootCertStore>,
        server_name: Option<ServerName<'static>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            roots,
            server_name,
            algorithms: provider().signature_verification_algorithms,
        })
    }

    fn verify_name(
        &self,
        certificate: &ParsedCertificate,
        dialled: &ServerName,
    ) -> Result<(), Error> {
        if let Some(name) = &self.server_name {
            return verify_server_name(certificate, name);
        }
        if let Ok(service) = ServerName::try_from(SERVICE_NAME)
            && verify_server_name(certificate, &service).is_ok()
        {
            return Ok(());
        }
        verify_server_name(certificate, dialled)
    }
}

/// rustls picks its alert by this error, and the client names the cause from the alert.
fn refusal_of_client(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        webpki::Error::UnknownIssuer | webpki::Error::InvalidSignatureForPublicKey => {
            CertificateError::UnknownIssuer
        }
        _ => CertificateError::BadEncoding,
    }
}

/// Both verifier traits ask for these.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for PeerVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    // rustls's own verifier accepts a certificate that lists no usages, which would let one
    // node's key read the whole cluster.
    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let usage = KeyUsage::required(CLIENT_AUTH);
        verify_chain(end_entity, intermediates, &self.roots, now, usage)
            .map_err(refusal_of_client)?;
        Ok(ClientCertVerified::assertion())
    }

    signature_checks!();
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        dialled: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        self.verify_name(&certificate, dialled)?;
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}
