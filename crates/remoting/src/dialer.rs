//! Opening connections to servers.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ogive_protocol::signature::Credentials;
use tokio_util::sync::CancellationToken;

use crate::connection::{self, OUTGOING_IDLE_TIMEOUT, Peer, Session};
use crate::memory::Budget;
use crate::network::{Network, OsNetwork, Socket};
use crate::stream::Stream;
use crate::tls::{Certificate, ClientTls, Connector};

/// Makes connections: by default on the operating system's network, without TLS, and for no user.
#[derive(Clone)]
pub struct Dialer {
    network: Arc<dyn Network>,
    tls: Option<Arc<Connector>>,
    credentials: Option<Arc<Credentials>>,
}

impl Default for Dialer {
    fn default() -> Self {
        Self::new(Arc::new(OsNetwork))
    }
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer").field("tls", &self.tls.is_some()).field("credentials", &self.credentials).finish()
    }
}

impl Dialer {
    /// Connects over `network`, without TLS and for no user.
    pub fn new(network: Arc<dyn Network>) -> Self {
        Self { network, tls: None, credentials: None }
    }

    /// Speaks TLS, and verifies each server. Fails if a file cannot be used. Replaced files count from the next
    /// connection, a second later at most.
    pub fn tls(settings: ClientTls) -> io::Result<Self> {
        let connector = Connector::verifying(settings)?;
        Ok(Self { tls: Some(Arc::new(connector)), ..Self::default() })
    }

    /// Speaks TLS, but takes any server's word for who it is. It shows `certificate` to a server that asks for one.
    pub fn tls_unverified(certificate: Option<Certificate>) -> io::Result<Self> {
        let connector = Connector::unverified(certificate)?;
        Ok(Self { tls: Some(Arc::new(connector)), ..Self::default() })
    }

    /// The same, over `network`.
    #[must_use]
    pub fn with_network(self, network: Arc<dyn Network>) -> Self {
        Self { network, ..self }
    }

    /// One on the same network that makes no TLS handshake, to find out whether a port can be reached at all.
    #[must_use]
    pub fn without_tls(&self) -> Self {
        Self::new(self.network.clone())
    }

    /// Has every request over a connection from [`Dialer::connect`] signed.
    #[must_use]
    pub fn signing(self, credentials: Credentials) -> Self {
        Self { credentials: Some(Arc::new(credentials)), ..self }
    }

    /// Opens a connection to `HOST:PORT`, where an IPv6 host may go without brackets, as it does in routes. Connecting
    /// has `timeout`, and so has the TLS handshake.
    pub async fn dial(&self, address: &str, timeout: Duration) -> io::Result<Stream> {
        let Some((host, port)) = split_address(address) else {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "an address is HOST:PORT"));
        };
        let socket = tokio::time::timeout(timeout, self.open_socket(host, port)).await??;
        match &self.tls {
            // Boxed, or the future of every plain connection would have room for a handshake.
            Some(tls) => tokio::time::timeout(timeout, Box::pin(tls.handshake(host, socket))).await?,
            None => Ok(socket.into()),
        }
    }

    /// Does [`Dialer::dial`] and then [`attach`].
    pub async fn connect<S: Session>(
        &self,
        address: &str,
        timeout: Duration,
        session: impl FnOnce(&Peer) -> S,
    ) -> io::Result<Peer> {
        let stream = self.dial(address, timeout).await?;
        attach(stream, |peer| {
            if let Some(credentials) = &self.credentials {
                peer.sign_with(credentials.clone());
            }
            session(peer)
        })
    }

    /// Tries each of the host's addresses in turn, and gives the last one's error.
    async fn open_socket(&self, host: &str, port: u16) -> io::Result<Socket> {
        let mut last_error = io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any address");
        for address in self.network.resolve(host, port).await? {
            match self.network.connect(address).await {
                Ok(socket) => return Ok(socket),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// Speaks Remoting over a connection that this process opened.
pub fn attach<S: Session>(stream: Stream, session: impl FnOnce(&Peer) -> S) -> io::Result<Peer> {
    let peer = Peer::new(stream.source()?, stream.local_address()?, CancellationToken::new(), None);
    let session = session(&peer);
    tokio::spawn(connection::run(stream, peer.clone(), session, OUTGOING_IDLE_TIMEOUT, Budget::unlimited()));
    Ok(peer)
}
