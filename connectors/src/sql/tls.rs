//! Whether a connection is encrypted, and how far the server's certificate is checked.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::address::{Address, SslMode};
use crate::credentials::{Tls, crypto};
use crate::service::ServiceError;

#[derive(Debug, Clone)]
pub struct Encryption {
    /// Whether a server that offers no TLS is refused.
    pub is_required: bool,
    pub check: Check,
    /// The certificates to trust. There are none with [`Check::Nothing`].
    pub roots: Vec<CertificateDer<'static>>,
    /// This client's certificate chain and key, as PEM.
    pub identity: Option<(String, String)>,
}

/// What a server's certificate has to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Authority,
    AuthorityAndName,
}

impl Encryption {
    /// Chooses the encryption, or `None` for a connection in the clear. The `tls` option outranks
    /// the URL.
    pub fn choose(
        option: Option<&Tls>,
        address: &Address,
        resources: &Path,
    ) -> Result<Option<Self>, ServiceError> {
        let mut files = option.cloned().unwrap_or_default();
        files.ca = files.ca.or(address.files.ca.clone());
        files.certificate = files.certificate.or(address.files.certificate.clone());
        files.key = files.key.or(address.files.key.clone());
        let mode = option.map_or(address.ssl_mode, |_| SslMode::VerifyFull);
        let check = match (mode, &files.ca) {
            (SslMode::Disable, _) => return Ok(None),
            (SslMode::Prefer, None) => Check::Nothing,
            (SslMode::Prefer | SslMode::Require, Some(_)) => Check::Authority,
            // Anyone can have a certificate from one of the system's authorities.
            (SslMode::Require, None) | (SslMode::VerifyFull, _) => Check::AuthorityAndName,
        };
        let pem = files.load(resources).map_err(ServiceError::refused)?;
        let roots = match pem.ca {
            None if check == Check::Nothing => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
            Some(ca) => CertificateDer::pem_slice_iter(ca.as_bytes())
                .collect::<Result<Vec<_>, _>>()
                .ok()
                .filter(|roots| !roots.is_empty())
                .ok_or_else(|| ServiceError::refused("`tls.ca` holds no certificate"))?,
        };
        let is_required = mode != SslMode::Prefer;
        Ok(Some(Self { is_required, check, roots, identity: pem.identity }))
    }

    pub fn client_config(&self) -> Result<ClientConfig, ServiceError> {
        let provider = Arc::new(crypto());
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(self.roots.iter().cloned());
        let verifier = Verifier {
            check: self.check,
            roots: self.roots.clone(),
            trusted,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(ServiceError::refused)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| ServiceError::refused("`tls.key` holds no unencrypted private key"))?;
        builder
            .with_client_auth_cert(chain, key)
            .map_err(|why| ServiceError::refused(why).of("`tls`"))
    }
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: Vec<CertificateDer<'static>>,
    trusted: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// OpenSSL's defaults make certificates of version 1, which rustls cannot read. Where any
    /// certificate would do, such a one is no reason to go without encryption.
    fn excuses(&self, certificate: &CertificateDer<'_>) -> bool {
        self.check == Check::Nothing && ParsedCertificate::try_from(certificate).is_err()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check == Check::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let trusted = &self.trusted;
        let algorithms = self.algorithms.all;
        let is_root = self.roots.iter().any(|root| root[..] == certificate[..]);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            trusted,
            intermediates,
            now,
            algorithms,
        ) {
            // rustls takes no authority's certificate for a server's, and OpenSSL marks every
            // self-signed one as an authority's. Its dates have been checked by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if is_root => {}
            signed => signed?,
        }
        // PostgreSQL's manual makes a self-signed certificate with only a common name.
        let is_named = is_root && has_common_name(certificate, &name.to_str());
        if self.check == Check::AuthorityAndName && !is_named {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.excuses(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.excuses(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether `certificate` has this common name. It searches the bytes without parsing them, so it is
/// only for a certificate that the user has supplied.
fn has_common_name(certificate: &[u8], name: &str) -> bool {
    const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
    memchr::memmem::find_iter(certificate, &COMMON_NAME).any(|at| {
        let [_kind, length, text @ ..] = &certificate[at + COMMON_NAME.len()..] else {
            return false;
        };
        text.get(..usize::from(*length)).is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_must_match_in_full() {
        let subject = b"\x30\x0b\x06\x03\x55\x04\x03\x0c\x04db.a\x30";
        let found = ["DB.a", "db", "db.a0"].map(|name| has_common_name(subject, name));
        assert_eq!(found, [true, false, false]);
    }
}
