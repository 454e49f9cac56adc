//! The side that connects.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::advice;
use super::files::{self, Certificate, Reloaded};
use crate::network::Socket;
use crate::stream::Stream;

/// How a client speaks TLS. The default verifies the server by the system's roots, and by the name that was dialled.
#[derive(Debug, Clone, Default)]
pub struct ClientTls {
    /// A PEM file, in place of the system's roots. The server's certificate must be in it, or come from an authority
    /// in it.
    pub trusted: Option<PathBuf>,
    /// A certificate from an authority in `trusted` need not name the host that was dialled.
    pub any_name: bool,
    /// For a server that asks for one.
    pub certificate: Option<Certificate>,
}

impl ClientTls {
    fn trust(&self) -> io::Result<Trust> {
        match &self.trusted {
            Some(path) => Ok(Trust {
                listed: files::certificates(path)?,
                authorities: files::authorities(path)?,
                any_name: self.any_name,
            }),
            // Anyone can get a certificate for some name from a public authority.
            None if self.any_name => Err(io::Error::other("accepting any name needs a file of trusted authorities")),
            None => Ok(Trust { listed: Vec::new(), authorities: files::system_authorities()?, any_name: false }),
        }
    }
}

fn config(trust: Option<Trust>, certificate: Option<&Certificate>) -> io::Result<ClientConfig> {
    let provider = super::provider();
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match certificate {
        Some(certificate) => builder.with_client_cert_resolver(certificate.load()?),
        None => builder.with_no_client_auth(),
    })
}

/// Begins TLS on the sockets that a client has opened.
pub(crate) struct Connector(Reloaded<ClientConfig>);

impl Connector {
    pub fn verifying(settings: ClientTls) -> io::Result<Self> {
        let paths = files::paths(settings.certificate.as_ref(), settings.trusted.as_ref());
        Self::checked(Reloaded::new(paths, move || config(Some(settings.trust()?), settings.certificate.as_ref())))
    }

    pub fn unverified(certificate: Option<Certificate>) -> io::Result<Self> {
        let paths = files::paths(certificate.as_ref(), None);
        Self::checked(Reloaded::new(paths, move || config(None, certificate.as_ref())))
    }

    /// Fails if a file cannot be used.
    fn checked(config: Reloaded<ClientConfig>) -> io::Result<Self> {
        config.get()?;
        Ok(Self(config))
    }

    pub async fn handshake(&self, host: &str, socket: Socket) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        match TlsConnector::from(self.0.get()?).connect(name, socket).await {
            Ok(stream) => Ok(Stream::secure(stream)),
            Err(error) => Err(io::Error::other(format!("the TLS handshake failed: {}", advice::explained(&error)))),
        }
    }
}

/// Which servers a client believes.
#[derive(Debug)]
struct Trust {
    /// These are taken as they are.
    listed: Vec<CertificateDer<'static>>,
    authorities: Arc<RootCertStore>,
    any_name: bool,
}

#[derive(Debug)]
struct Verifier {
    /// Without it, nothing is verified.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Trust { listed, authorities, any_name }) = &self.trust
            && !listed.contains(own)
        {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(&own, authorities, chain, now, self.algorithms.all)?;
            if !any_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust.is_none() {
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
        if self.trust.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
