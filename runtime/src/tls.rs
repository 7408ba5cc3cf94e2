//! TLS 1.3 between parties that share a secret, with no certificates to issue or renew.
//!
//! HKDF turns the secret into an Ed25519 key. Each end shows its raw public key (RFC 7250), and
//! accepts only the keys that it expects. The secret itself never travels.

use std::io;
use std::sync::{Arc, LazyLock};

use ring::hkdf;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    InvalidMessage, ServerConfig, SignatureScheme,
};

/// This name is offered in ALPN, which tells these connections from a browser's on the same port.
pub const PROTOCOL: &[u8] = b"storm-node/1";

/// What precedes an Ed25519 key's 32 bytes in DER (RFC 8410).
const PRIVATE_KEY_PREFIX: &[u8] =
    b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PUBLIC_KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// The one place that chooses the cryptography.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::ring::default_provider().into());
    PROVIDER.clone()
}

/// A key for one `purpose`, which tells nothing of `secret` or of the keys for other purposes.
pub fn derive(secret: &[u8], purpose: &[&str]) -> [u8; 32] {
    let info: Vec<&[u8]> = purpose.iter().flat_map(|part| [part.as_bytes(), b"\0"]).collect();
    let mut key = [0; 32];
    (hkdf::Salt::new(hkdf::HKDF_SHA256, PROTOCOL).extract(secret))
        .expand(&info, hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut key))
        .expect("the key is as long as the hash");
    key
}

/// An Ed25519 public key.
pub type PublicKey = [u8; 32];

/// The key that a peer showed, if it is of our kind.
pub fn public_key(shown: &[u8]) -> Option<PublicKey> {
    shown.strip_prefix(PUBLIC_KEY_PREFIX)?.try_into().ok()
}

/// One party's key pair.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "it holds a private key")]
pub struct KeyPair(Arc<CertifiedKey>);

impl KeyPair {
    /// Equal seeds give equal keys.
    pub fn new(seed: &[u8; 32]) -> Self {
        let der = PrivatePkcs8KeyDer::from([PRIVATE_KEY_PREFIX, seed].concat());
        let key = provider().key_provider.load_private_key(der.into());
        let key = key.expect("any 32 bytes are an Ed25519 key");
        let public = key.public_key().expect("it has a public half").to_vec();
        Self(Arc::new(CertifiedKey::new(vec![public.into()], key)))
    }

    /// What others pin.
    pub fn public(&self) -> PublicKey {
        public_key(&self.0.cert[0]).expect("an Ed25519 key")
    }

    /// The config for calling the holder of `server`, and nobody else.
    pub fn client(&self, server: PublicKey) -> ClientConfig {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(vec![server])))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                self.0.clone(),
            )));
        config.alpn_protocols = vec![PROTOCOL.into()];
        config.resumption = Resumption::disabled();
        config.enable_sni = false;
        config
    }

    /// The config for answering the holders of `clients`, and nobody else.
    pub fn server(&self, clients: &[PublicKey]) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .with_client_cert_verifier(Arc::new(Pinned(clients.into())))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.0.clone())));
        config.alpn_protocols = vec![PROTOCOL.into()];
        config.send_tls13_tickets = 0;
        config
    }
}

/// Why two parties will never get through a handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mismatch {
    /// Their secrets differ.
    OtherKey,
    /// The other one does not speak TLS.
    Plain,
}

impl Mismatch {
    /// Looks through all that wraps a failed handshake.
    pub fn behind(mut error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        loop {
            error = match (error.downcast_ref(), error.downcast_ref::<io::Error>()) {
                (Some(Error::InvalidCertificate(_) | Error::AlertReceived(_)), _) => {
                    return Some(Self::OtherKey);
                }
                (Some(Error::InvalidMessage(InvalidMessage::InvalidContentType)), _) => {
                    return Some(Self::Plain);
                }
                // Its `source` skips the very error that it wraps.
                (_, Some(io)) => io.get_ref()?,
                _ => error.source()?,
            };
        }
    }
}

#[derive(Debug)]
struct Pinned(Vec<PublicKey>);

impl Pinned {
    fn check(&self, shown: &[u8]) -> Result<(), Error> {
        let known = public_key(shown).filter(|key| self.0.contains(key));
        known.map(drop).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// The two verifier traits have these methods in common.
macro_rules! raw_ed25519_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    raw_ed25519_signatures!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    raw_ed25519_signatures!();
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn handshake(client: ClientConfig, server: ServerConfig) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let name = ServerName::try_from("any").unwrap();
        let (called, answered) = tokio::join!(
            TlsConnector::from(Arc::new(client)).connect(name, near),
            TlsAcceptor::from(Arc::new(server)).accept(far),
        );
        called.is_ok() && answered.is_ok()
    }

    #[tokio::test]
    async fn each_end_must_hold_the_private_half_of_a_pinned_key() {
        let ours = KeyPair::new(&[1; 32]);
        let other = KeyPair::new(&[2; 32]);
        let pin = ours.public();
        let borrowed = CertifiedKey::new(ours.0.cert.clone(), other.0.key.clone());
        assert!(handshake(ours.client(pin), ours.server(&[pin])).await);
        for wrong in [other, KeyPair(borrowed.into())] {
            assert!(!handshake(wrong.client(pin), ours.server(&[pin])).await);
            assert!(!handshake(ours.client(pin), wrong.server(&[pin])).await);
        }
    }
}
