//! The side that connects.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::signature::Credentials;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::files::{self, Certificate, Reloaded};
use crate::{Peer, Session, Stream, attach};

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
    let builder = builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match certificate {
        Some(certificate) => builder.with_client_cert_resolver(certificate.load()?),
        None => builder.with_no_client_auth(),
    })
}

/// Makes connections: by default without TLS, and for no user.
#[derive(Clone, Default)]
pub struct Dialer {
    tls: Option<Arc<Reloaded<ClientConfig>>>,
    credentials: Option<Arc<Credentials>>,
}

impl std::fmt::Debug for Dialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dialer").field("tls", &self.tls.is_some()).field("credentials", &self.credentials).finish()
    }
}

impl Dialer {
    /// Speaks TLS, and verifies each server. Fails if a file cannot be used. Replaced files count from the next
    /// connection, a second later at most.
    pub fn tls(settings: ClientTls) -> io::Result<Self> {
        let ClientTls { certificate, trusted, .. } = settings.clone();
        let make = move || config(Some(settings.trust()?), settings.certificate.as_ref());
        Self::with_config(Reloaded::new(certificate.as_ref(), trusted.as_ref(), make))
    }

    /// Speaks TLS, but takes any server's word for who it is. It shows `certificate` to a server that asks for one.
    pub fn tls_unverified(certificate: Option<Certificate>) -> io::Result<Self> {
        let shown = certificate.clone();
        Self::with_config(Reloaded::new(certificate.as_ref(), None, move || config(None, shown.as_ref())))
    }

    fn with_config(config: Reloaded<ClientConfig>) -> io::Result<Self> {
        config.get()?;
        Ok(Self { tls: Some(Arc::new(config)), credentials: None })
    }

    /// Has every request over a connection from [`Dialer::connect`] signed.
    #[must_use]
    pub fn signing(self, credentials: Credentials) -> Self {
        Self { credentials: Some(Arc::new(credentials)), ..self }
    }

    /// Does [`crate::dial`] and the handshake, each within `timeout`.
    pub async fn dial(&self, address: &str, timeout: Duration) -> io::Result<Stream> {
        let socket = crate::dial(address, timeout).await?;
        let Some(config) = &self.tls else { return Ok(socket.into()) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let handshake = Box::pin(TlsConnector::from(config.get()?).connect(name, socket));
        let secured = tokio::time::timeout(timeout, handshake).await?;
        secured.map(Stream::secure).map_err(|error| {
            io::Error::other(format!("the TLS handshake failed: {}", super::advice::explained(&error)))
        })
    }

    /// Does [`Dialer::dial`] and then [`attach`].
    pub async fn connect<S: Session>(
        &self,
        address: &str,
        timeout: Duration,
        session: impl FnOnce(&Peer) -> S,
    ) -> io::Result<Peer> {
        attach(self.dial(address, timeout).await?, |peer| {
            self.credentials.iter().for_each(|credentials| peer.sign_with(credentials.clone()));
            session(peer)
        })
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
        let verify = |_| verify_tls12_signature(message, certificate, signature, &self.algorithms);
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let verify = |_| verify_tls13_signature(message, certificate, signature, &self.algorithms);
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
