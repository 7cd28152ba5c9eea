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

/// The object id of `clientAuth`, 1.3.6.1.5.5.7.3.2.
const CLIENT_AUTH: &[u8] = &[43, 6, 1, 5, 5, 7, 3, 2];

fn verify_chain(
    end_entity: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &RootCertStore,
    now: UnixTime,
    usage: KeyUsage,
) -> Result<(), webpki::Error> {
    let algorithms = super::provider().signature_verification_algorithms.all;
    let certificate = EndEntityCert::try_from(end_entity)?;
    certificate
        .verify_for_usage(
            algorithms,
            &roots.roots,
            intermediates,
            now,
            usage,
            None,
            None,
        )
        .map(drop)
}

/// Refuses our own certificate when it is out of date, and says whether `roots` issued it. They
/// need not: a site may have one authority for agents and another for clients.
pub(super) fn own_chain(
    chain: &[CertificateDer],
    roots: &RootCertStore,
) -> Result<bool, &'static str> {
    let Some((end_entity, intermediates)) = chain.split_first() else {
        return Ok(false);
    };
    let verify = |usage| verify_chain(end_entity, intermediates, roots, UnixTime::now(), usage);
    match verify(KeyUsage::server_auth()).or_else(|_| verify(KeyUsage::client_auth())) {
        Err(webpki::Error::CertExpired { .. }) => Err("the certificate has expired"),
        Err(webpki::Error::CertNotValidYet { .. }) => Err("the certificate is not valid yet"),
        outcome => Ok(outcome.is_ok()),
    }
}

#[derive(Debug)]
pub(super) struct Peer {
    roots: Arc<RootCertStore>,
    server_name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Peer {
    pub(super) fn new(
        roots: Arc<RootCertStore>,
        server_name: Option<ServerName<'static>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            roots,
            server_name,
            algorithms: super::provider().signature_verification_algorithms,
        })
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

impl ClientCertVerifier for Peer {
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
        let verdict = verify_chain(
            end_entity,
            intermediates,
            &self.roots,
            now,
            KeyUsage::required(CLIENT_AUTH),
        );
        // The variant picks the alert, from which the client names the cause.
        verdict
            .map(|()| ClientCertVerified::assertion())
            .map_err(|error| {
                Error::InvalidCertificate(match error {
                    webpki::Error::CertExpired { .. } => CertificateError::Expired,
                    webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
                    webpki::Error::RequiredEkuNotFoundContext(_) => {
                        CertificateError::InvalidPurpose
                    }
                    webpki::Error::UnknownIssuer | webpki::Error::InvalidSignatureForPublicKey => {
                        CertificateError::UnknownIssuer
                    }
                    _ => CertificateError::BadEncoding,
                })
            })
    }

    signature_checks!();
}

impl ServerCertVerifier for Peer {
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
        let holds = |name: &ServerName| verify_server_name(&certificate, name);
        match &self.server_name {
            Some(name) => holds(name)?,
            None if ServerName::try_from(super::SERVICE_NAME)
                .is_ok_and(|name| holds(&name).is_ok()) => {}
            None => holds(dialled)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}
