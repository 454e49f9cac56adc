//! One end of a connection, before any TLS.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// One end of a connection, before any TLS.
pub struct Socket(Transport);

/// An enum, so that a read or a write over TCP is a direct call.
enum Transport {
    Tcp(TcpStream),
    Simulated(Box<Simulated>),
}

trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> ByteStream for T {}

struct Simulated {
    stream: Box<dyn ByteStream>,
    local: SocketAddr,
    peer: SocketAddr,
    /// What a peek has taken from the stream, and the next reads must give first.
    peeked: Vec<u8>,
}

impl Socket {
    pub(super) fn tcp(stream: TcpStream) -> Self {
        Self(Transport::Tcp(stream))
    }

    /// The end at `local` of a simulated connection with `peer`, whose bytes go through `stream`.
    pub fn simulated(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Self {
        let simulated = Simulated { stream: Box::new(stream), local, peer, peeked: Vec::new() };
        Self(Transport::Simulated(Box::new(simulated)))
    }

    /// This end's address.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        match &self.0 {
            Transport::Tcp(stream) => stream.local_addr(),
            Transport::Simulated(simulated) => Ok(simulated.local),
        }
    }

    /// The other end's address. It fails once that end has reset the connection.
    pub fn peer_address(&self) -> io::Result<SocketAddr> {
        match &self.0 {
            Transport::Tcp(stream) => stream.peer_addr(),
            Transport::Simulated(simulated) => Ok(simulated.peer),
        }
    }

    /// Waits until there is something to read, and shows as much of it as fits in `buffer` without taking it.
    pub(crate) async fn peek<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let count = match &mut self.0 {
            Transport::Tcp(stream) => stream.peek(buffer).await?,
            Transport::Simulated(simulated) => simulated.peek(buffer).await?,
        };
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(buffer.split_at(count).0)
    }
}

impl Simulated {
    async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.peeked.is_empty() {
            self.peeked.reserve(buffer.len());
            self.stream.read_buf(&mut self.peeked).await?;
        }
        while self.peeked.len() < buffer.len() {
            match self.stream.read_buf(&mut self.peeked).now_or_never() {
                None | Some(Ok(0)) => break,
                Some(read) => read?,
            };
        }
        io::Read::read(&mut self.peeked.as_slice(), buffer)
    }

    fn poll_read(&mut self, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.peeked.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, into);
        }
        let count = self.peeked.len().min(into.remaining());
        into.put_slice(self.peeked.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Transport::Tcp(stream) => Pin::new(stream).poll_read(context, into),
            Transport::Simulated(simulated) => simulated.poll_read(context, into),
        }
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Transport::Tcp(stream) => Pin::new(stream).poll_write(context, bytes),
            Transport::Simulated(simulated) => Pin::new(&mut simulated.stream).poll_write(context, bytes),
        }
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Transport::Tcp(stream) => Pin::new(stream).poll_write_vectored(context, parts),
            Transport::Simulated(simulated) => Pin::new(&mut simulated.stream).poll_write_vectored(context, parts),
        }
    }

    fn is_write_vectored(&self) -> bool {
        match &self.0 {
            Transport::Tcp(stream) => stream.is_write_vectored(),
            Transport::Simulated(simulated) => simulated.stream.is_write_vectored(),
        }
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Transport::Tcp(stream) => Pin::new(stream).poll_flush(context),
            Transport::Simulated(simulated) => Pin::new(&mut simulated.stream).poll_flush(context),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Transport::Tcp(stream) => Pin::new(stream).poll_shutdown(context),
            Transport::Simulated(simulated) => Pin::new(&mut simulated.stream).poll_shutdown(context),
        }
    }
}
