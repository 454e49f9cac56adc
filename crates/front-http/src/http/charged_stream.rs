//! Counting the memory that hyper holds for a connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ogive_remoting::{Reservation, SharedAccount, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// For a request's head. hyper's buffer grows up to this with any large request, and stays so.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
/// A request up to this size leaves that buffer small. A probe must not be larger.
pub const SMALL_REQUEST_BYTES: usize = 32 << 10;

/// A stream that pays for hyper's buffer once a request has made that large.
pub struct ChargedStream {
    stream: Stream,
    account: SharedAccount,
    /// Read since the last write.
    request_bytes: usize,
    buffer: Option<Reservation>,
}

impl ChargedStream {
    pub fn new(stream: Stream, account: SharedAccount) -> Self {
        Self { stream, account, request_bytes: 0, buffer: None }
    }

    fn pay_for_buffer(&self) -> io::Result<Reservation> {
        match self.account.try_reserve(MAX_HEAD_BYTES) {
            Some(reservation) => Ok(reservation),
            // A body that has been let in is read to its end.
            None if self.account.awaits_client() => Ok(self.account.charge(MAX_HEAD_BYTES)),
            None => Err(io::Error::new(io::ErrorKind::OutOfMemory, self.account.budget().refuse())),
        }
    }
}

impl AsyncRead for ChargedStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        self.request_bytes += into.filled().len() - before;
        if self.buffer.is_none() && self.request_bytes > SMALL_REQUEST_BYTES {
            self.buffer = Some(self.pay_for_buffer()?);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ChargedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.request_bytes = 0;
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
