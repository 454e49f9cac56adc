//! The side that accepts.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;

use super::advice;
use super::files::{self, Certificate, Reloaded};
use crate::log_limit::LogLimit;
use crate::network::Socket;
use crate::stream::Stream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How the record of a handshake begins: its type, and the major version.
const HANDSHAKE_START: [u8; 2] = [0x16, 3];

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
    refusal_log: LogLimit,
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
        let mode = settings.mode;
        let paths = files::paths(settings.certificate.as_ref(), settings.trusted.as_ref());
        let config = Reloaded::new(paths, move || settings.config());
        Self(Arc::new(Shared { mode, config, refusal_log: LogLimit::default() }))
    }

    /// Which connections it takes.
    pub fn mode(&self) -> TlsMode {
        self.0.mode
    }

    /// Waits for the client's first bytes, and answers a handshake if they begin one. `protocols` are offered by ALPN.
    pub async fn accept(&self, socket: Socket, protocols: &[&str]) -> io::Result<Stream> {
        let from = socket.peer_address()?;
        // Boxed, or every plain connection's task would have room for a handshake.
        let accepted = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(self.handshake(socket, protocols))).await?;
        if let Err(error) = &accepted
            && matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Other)
            && self.0.refusal_log.allows()
        {
            tracing::warn!(client = %from, error = %advice::explained(error), "refused a connection");
        }
        accepted
    }

    async fn handshake(&self, mut socket: Socket, protocols: &[&str]) -> io::Result<Stream> {
        // The first byte decides if the second has not come yet.
        let speaks_tls = HANDSHAKE_START.starts_with(socket.peek(&mut [0; 2]).await?);
        if !speaks_tls {
            if self.mode() == TlsMode::Enforcing {
                return Err(io::Error::other("it has no TLS, and tls.server.mode is enforcing"));
            }
            return Ok(socket.into());
        }
        if self.mode() == TlsMode::Disabled {
            return Err(io::Error::other("it has TLS, and tls.server.mode is disabled"));
        }

        let mut config = self.0.config.get()?;
        if !protocols.is_empty() {
            Arc::make_mut(&mut config).alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
        }
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        Ok(Stream::secure(stream))
    }
}
