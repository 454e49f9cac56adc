//! The side that accepts.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;

use super::files::{self, Certificate, Reloaded};
use crate::Stream;
use crate::complaint::Complaint;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Which connections a server takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TlsMode {
    /// Only those without TLS.
    Disabled,
    /// Both kinds.
    #[default]
    Permissive,
    /// Only those with TLS.
    Enforcing,
}

/// How a server speaks TLS.
#[derive(Debug, Clone, Default)]
pub struct ServerTls {
    /// Which connections it takes.
    pub mode: TlsMode,
    /// Without one, it signs its own when the first client asks.
    pub certificate: Option<Certificate>,
    /// With this PEM file of authorities, it asks clients for a certificate from one of them.
    pub trusted: Option<PathBuf>,
    /// A client that is asked may also show none.
    pub certificate_is_optional: bool,
}

impl ServerTls {
    fn config(&self) -> io::Result<ServerConfig> {
        let provider = Arc::new(super::provider());
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let builder = match &self.trusted {
            Some(path) => {
                let clients = WebPkiClientVerifier::builder_with_provider(files::authorities(path)?, provider);
                let clients = if self.certificate_is_optional { clients.allow_unauthenticated() } else { clients };
                builder.with_client_cert_verifier(clients.build().map_err(io::Error::other)?)
            }
            None => builder.with_no_client_auth(),
        };
        if let Some(certificate) = &self.certificate {
            return Ok(builder.with_cert_resolver(certificate.load()?));
        }
        let own = rcgen::generate_simple_self_signed(["localhost".into()]).map_err(io::Error::other)?;
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        builder.with_single_cert(vec![own.cert.into()], key).map_err(io::Error::other)
    }
}

/// Takes connections as a [`ServerTls`] says. Replaced files count from the next handshake, a second later at most.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    mode: TlsMode,
    config: Reloaded<ServerConfig>,
    refusals: Complaint,
}

impl Default for Tls {
    fn default() -> Self {
        Self::unchecked(ServerTls::default())
    }
}

impl Tls {
    /// Fails if a file cannot be used.
    pub fn new(settings: ServerTls) -> io::Result<Self> {
        let has_files = settings.certificate.is_some() || settings.trusted.is_some();
        let tls = Self::unchecked(settings);
        if has_files && tls.mode() != TlsMode::Disabled {
            tls.0.config.get()?;
        }
        Ok(tls)
    }

    fn unchecked(settings: ServerTls) -> Self {
        let ServerTls { mode, certificate, trusted, .. } = settings.clone();
        let config = Reloaded::new(certificate.as_ref(), trusted.as_ref(), move || settings.config());
        Self(Arc::new(Shared { mode, config, refusals: Complaint::default() }))
    }

    /// Which connections it takes.
    pub fn mode(&self) -> TlsMode {
        self.0.mode
    }

    /// Waits for the client's first bytes, and answers a handshake if they begin one. `protocols` are offered by ALPN.
    pub async fn accept(&self, socket: TcpStream, protocols: &[&str]) -> io::Result<Stream> {
        let from = socket.peer_addr()?;
        // Boxed, or every plain connection's task would have room for a handshake.
        let accepted = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(self.handshake(socket, protocols))).await?;
        if let Err(error) = &accepted
            && matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Other)
        {
            self.0.refusals.log(format_args!("refused a connection from {from}: {}", super::advice::explained(error)));
        }
        accepted
    }

    async fn handshake(&self, socket: TcpStream, protocols: &[&str]) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        // A handshake's record starts with these. The second is there already, in case it has not come yet.
        let mut start = [0, 3];
        if socket.peek(&mut start).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match (start == [0x16, 3], self.mode()) {
            (false, TlsMode::Enforcing) => Err(io::Error::other("it has no TLS, and tls.server.mode is enforcing")),
            (true, TlsMode::Disabled) => Err(io::Error::other("it has TLS, and tls.server.mode is disabled")),
            (false, _) => Ok(socket.into()),
            (true, _) => {
                let mut config = self.0.config.get()?;
                if !protocols.is_empty() {
                    Arc::make_mut(&mut config).alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
                }
                TlsAcceptor::from(config).accept(socket).await.map(Stream::secure)
            }
        }
    }
}
