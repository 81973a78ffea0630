//! Builds the client with which the CLI calls the router on this machine.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

/// Returns the one provider that all TLS in the program uses.
#[allow(deprecated, reason = "it lacks post-quantum key exchange, but is small and quick to build")]
pub(crate) fn crypto() -> CryptoProvider {
    ring::default_provider()
}

/// Returns a client for the router on this machine. With TLS it trusts exactly the router's own
/// certificate, which seldom names the loopback address.
pub(crate) fn client(certificate: Option<&Path>, timeout: Duration) -> Result<reqwest::Client> {
    let read = |path: &Path| {
        CertificateDer::from_pem_file(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let certificate = certificate.map(read).transpose()?;
    let pinned = PinnedCertificate { certificate, algorithms: crypto().signature_verification_algorithms };
    let tls = ClientConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions()?;
    let tls = tls.dangerous().with_custom_certificate_verifier(Arc::new(pinned));
    let client =
        reqwest::Client::builder().no_proxy().timeout(timeout).redirect(reqwest::redirect::Policy::none());
    Ok(client.tls_backend_preconfigured(tls.with_no_client_auth()).build()?)
}

#[derive(Debug)]
struct PinnedCertificate {
    certificate: Option<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedCertificate {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.certificate.as_ref() == Some(presented) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(Error::General("its certificate is not the one in server.tls_cert".into()))
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
