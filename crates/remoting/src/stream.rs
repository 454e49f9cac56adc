//! A socket, with TLS or without.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ogive_model::Source;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use crate::memory::{Budget, SharedAccount};
use crate::network::Socket;

/// A socket, with TLS or without. What is written may not leave until it is flushed.
pub struct Stream {
    transport: Either<Socket, Box<TlsStream<Socket>>>,
    /// Set for one that was accepted.
    source: Option<Source>,
    /// Is told of the bytes that move.
    account: Option<SharedAccount>,
}

impl Stream {
    pub(crate) fn secure(stream: impl Into<TlsStream<Socket>>) -> Self {
        Self { transport: Either::Right(Box::new(stream.into())), source: None, account: None }
    }

    fn socket(&self) -> &Socket {
        match &self.transport {
            Either::Left(socket) => socket,
            Either::Right(secure) => secure.get_ref().0,
        }
    }

    pub(crate) fn coming_from(self, source: Source) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Where the other end is, or the client that it has named.
    pub fn source(&self) -> io::Result<Source> {
        match self.source {
            Some(source) => Ok(source),
            None => self.socket().peer_address().map(Source::from),
        }
    }

    /// This end's address.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket().local_address()
    }

    /// An account for what the other end makes this one hold. It sees whether that end makes progress.
    pub fn open_account(&mut self, budget: &Budget) -> SharedAccount {
        let account = SharedAccount::new(budget);
        self.account = Some(account.clone());
        account
    }

    fn moved(&self, bytes: usize) {
        if let Some(account) = &self.account {
            account.moved(bytes);
        }
    }
}

impl From<Socket> for Stream {
    fn from(socket: Socket) -> Self {
        Self { transport: Either::Left(socket), source: None, account: None }
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.transport).poll_read(context, into))?;
        self.moved(into.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.transport).poll_write(context, bytes))?;
        self.moved(count);
        Poll::Ready(Ok(count))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.transport).poll_write_vectored(context, parts))?;
        self.moved(count);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(context)
    }
}
