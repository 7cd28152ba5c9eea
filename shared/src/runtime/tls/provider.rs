//! The cryptography that both sides use.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        // The cheapest comes first, because a sweep of a cluster is mostly handshakes.
        kx_groups: vec![X25519, X25519MLKEM768, SECP256R1, SECP384R1],
        ..aws_lc_rs::default_provider()
    })
}
