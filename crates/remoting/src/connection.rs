//! One connection's loop. All requests of one read are handled together, and all replies that are ready leave in one
//! write. While a peer does not take its replies, nothing more is read from it or worked out for it.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{self, Command, Header, MAX_FRAME_BYTES, ReplyTo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, sleep};

use crate::Peer;

/// A read starts with this much room, and gets more, up to the next, while it keeps filling it.
const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// Work pauses while this much is unwritten. One more reply can follow it.
const MAX_UNWRITTEN_BYTES: usize = 512 << 10;
/// Reading pauses while requests of this size are unanswered, each counted with its allocations' overhead.
const MAX_UNANSWERED_BYTES: usize = 8 << 20;
const TASK_BYTES: usize = 384;
/// It also pauses while the futures that wait for them take this much. That is room for about 12,000 held pulls.
const MAX_FUTURE_BYTES: usize = 18 << 20;
/// How long a closing connection has to answer what it has read.
const DRAIN: Duration = Duration::from_secs(3);

/// Answers the requests of one connection.
pub trait Session: Send + 'static {
    /// Handles a request. It must not block: what takes time goes to [`Replies::later`].
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies);

    /// All requests of one read have been handed over.
    fn end_of_read(&mut self, _replies: &mut Replies) {}

    /// No more requests will come.
    fn closed(&mut self) {}
}

/// Supports no request.
impl Session for () {
    fn request(&mut self, header: &Header, _: &[u8], replies: &mut Replies) {
        replies.unsupported(header);
    }
}

/// Where a session puts its answers. A request that is one-way has no [`ReplyTo`], and its answer is dropped.
pub struct Replies {
    unwritten: Vec<u8>,
    written: usize,
    /// One of them never ends. A set that has just polled all of its tasks wakes itself, which would wake another
    /// thread for every request of a client that sends one at a time.
    tasks: FuturesUnordered<BoxFuture<'static, (usize, usize, Vec<u8>)>>,
    unanswered_bytes: usize,
    future_bytes: usize,
}

impl Default for Replies {
    fn default() -> Self {
        let tasks = [std::future::pending().boxed()].into_iter().collect();
        Self { unwritten: Vec::new(), written: 0, tasks, unanswered_bytes: 0, future_bytes: 0 }
    }
}

impl Replies {
    /// Answers at once.
    pub fn now(&mut self, to: Option<ReplyTo>, reply: &Command) {
        encode(to, reply, &mut self.unwritten);
    }

    /// Answers that this kind of request is not known.
    pub fn unsupported(&mut self, request: &Header) {
        let remark = format!("request code {} is not supported", request.code);
        self.now(request.reply_to(), &Command::new(reply::NOT_SUPPORTED).remark(remark));
    }

    /// Answers when `reply` is ready. It holds about `bytes` until then, and runs on even if the peer closes.
    pub fn later(&mut self, to: Option<ReplyTo>, bytes: usize, reply: impl Future<Output = Command> + Send + 'static) {
        // An async block would hold `reply` twice.
        self.later_encoded(
            bytes,
            reply.map(move |reply| {
                let mut frame = Vec::with_capacity(to.map_or(0, |_| 256 + reply.body.len()));
                encode(to, &reply, &mut frame);
                frame
            }),
        );
    }

    /// Like [`Replies::later`], for any number of whole frames.
    pub fn later_encoded(&mut self, bytes: usize, frames: impl Future<Output = Vec<u8>> + Send + 'static) {
        let (bytes, future_bytes) = (bytes + TASK_BYTES, size_of_val(&frames));
        self.unanswered_bytes += bytes;
        self.future_bytes += future_bytes;
        self.tasks.push(Box::pin(frames.map(move |frames| (bytes, future_bytes, frames))));
    }

    fn append(&mut self, frames: Vec<u8>) {
        if self.unwritten.is_empty() { self.unwritten = frames } else { self.unwritten.extend_from_slice(&frames) }
    }

    fn has_room(&self) -> bool {
        self.unwritten.len() < MAX_UNWRITTEN_BYTES
    }

    fn takes_requests(&self) -> bool {
        self.has_room() && self.unanswered_bytes < MAX_UNANSWERED_BYTES && self.future_bytes < MAX_FUTURE_BYTES
    }
}

fn encode(to: Option<ReplyTo>, reply: &Command, out: &mut Vec<u8>) {
    let Some(to) = to else { return };
    let start = out.len();
    reply.encode_reply(to, out);
    if out.len() - start > MAX_FRAME_BYTES {
        // The peer would close the connection.
        out.truncate(start);
        to.encode(out, reply::ERROR, &format!("the reply exceeds {MAX_FRAME_BYTES} bytes")).finish(&[]);
    }
}

struct Connection<T, S> {
    stream: T,
    peer: Peer,
    session: S,
    replies: Replies,
    header: Header,
    received: Vec<u8>,
    read_bytes: usize,
    /// `received` may hold whole frames that had to wait.
    backlog: bool,
    reading: bool,
    /// Something was read or written since this was last cleared.
    active: bool,
}

pub(crate) async fn run(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    session: impl Session,
    idle_timeout: Duration,
) {
    let mut connection = Connection {
        stream,
        peer: peer.clone(),
        session,
        replies: Replies::default(),
        header: Header::default(),
        received: Vec::new(),
        read_bytes: MIN_READ_BYTES,
        backlog: false,
        reading: true,
        active: false,
    };
    let (mut closed, mut timer) = (pin!(peer.closed()), pin!(sleep(idle_timeout)));
    std::future::poll_fn(|context| {
        let was_reading = connection.reading;
        if was_reading && closed.as_mut().poll(context).is_ready() {
            connection.stop_reading();
        }
        if connection.poll(context).is_ready() {
            return Poll::Ready(());
        }
        if was_reading && !connection.reading {
            timer.as_mut().reset(Instant::now() + DRAIN);
        }
        loop {
            ready!(timer.as_mut().poll(context));
            if !connection.reading || !std::mem::take(&mut connection.active) {
                return Poll::Ready(());
            }
            timer.as_mut().reset(Instant::now() + idle_timeout);
        }
    })
    .await;
    connection.stop_reading();
}

impl<T: AsyncRead + AsyncWrite + Unpin, S: Session> Connection<T, S> {
    fn stop_reading(&mut self) {
        if std::mem::take(&mut self.reading) {
            self.peer.end();
            self.session.closed();
        }
    }

    /// Ready once nothing more is read and all is answered.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            let mut progress = false;
            if self.reading && self.replies.takes_requests() {
                match self.poll_requests(context) {
                    Poll::Ready(Ok(())) => progress = true,
                    Poll::Ready(Err(error)) => {
                        if error.kind() == io::ErrorKind::InvalidData {
                            tracing::warn!("closing the connection with {}: {error}", self.peer.address());
                        }
                        self.stop_reading();
                    }
                    Poll::Pending => {}
                }
            }
            while self.replies.has_room()
                && let Poll::Ready(Some((bytes, future_bytes, frames))) = self.replies.tasks.poll_next_unpin(context)
            {
                self.replies.unanswered_bytes -= bytes;
                self.replies.future_bytes -= future_bytes;
                self.replies.append(frames);
                progress = true;
            }
            if self.replies.has_room() {
                self.replies.append(self.peer.take_unsent(context.waker()));
            }
            progress |= self.poll_write(context);
            if !progress {
                let done = !self.reading && self.replies.unanswered_bytes == 0 && self.replies.unwritten.is_empty();
                return if done { Poll::Ready(()) } else { Poll::Pending };
            }
        }
    }

    /// Returns whether the buffer was emptied.
    fn poll_write(&mut self, context: &mut Context<'_>) -> bool {
        let Replies { unwritten, written, .. } = &mut self.replies;
        if unwritten.is_empty() {
            return false;
        }
        while let Some(rest @ [_, ..]) = unwritten.get(*written..) {
            match Pin::new(&mut self.stream).poll_write(context, rest) {
                Poll::Pending => return false,
                Poll::Ready(Ok(count @ 1..)) => (*written, self.active) = (*written + count, true),
                // The peer has gone. What it sent before is still read and carried out.
                Poll::Ready(_) => break,
            }
        }
        // TLS keeps what the socket did not take.
        if Pin::new(&mut self.stream).poll_flush(context).is_pending() {
            return false;
        }
        (*unwritten, *written) = (Vec::new(), 0);
        true
    }

    fn poll_requests(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.backlog {
            // Grows with what arrives, never with what a frame's length claims.
            self.received.reserve(self.read_bytes);
            let count = ready!(pin!(self.stream.read_buf(&mut self.received)).poll(context))?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            if count >= self.read_bytes {
                self.read_bytes = (self.read_bytes * 2).min(MAX_READ_BYTES);
            }
            self.active = true;
        }
        let handled = self.handle_frames();
        self.session.end_of_read(&mut self.replies);
        self.received.drain(..handled.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?);
        if self.received.is_empty() {
            self.received.shrink_to(2 * self.read_bytes);
        }
        Poll::Ready(Ok(()))
    }

    /// Returns how many bytes were handled.
    fn handle_frames(&mut self) -> Result<usize, ogive_protocol::Malformed> {
        let mut rest = &self.received[..];
        self.backlog = false;
        while let Some(size) = frame::size(rest)?.filter(|size| *size <= rest.len()) {
            if !self.replies.takes_requests() {
                self.backlog = true;
                break;
            }
            let body = self.header.decode(rest.split_off(..size).unwrap_or_default())?;
            if self.header.is_reply() {
                self.peer.deliver(Command { header: self.header.clone(), body: bytes::Bytes::copy_from_slice(body) });
            } else {
                self.session.request(&self.header, body, &mut self.replies);
            }
        }
        Ok(self.received.len() - rest.len())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::{Wake, Waker};

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn a_request_that_waits_does_not_wake_its_connection() {
        let (mut replies, wakes) = (Replies::default(), Arc::new(Wakes::default()));
        let waker = Waker::from(wakes.clone());
        let poll = |replies: &mut Replies| replies.tasks.poll_next_unpin(&mut Context::from_waker(&waker));
        assert!(poll(&mut replies).is_pending());
        let before = wakes.0.load(Relaxed);
        replies.later_encoded(0, std::future::pending());
        assert!(poll(&mut replies).is_pending());
        assert_eq!(wakes.0.load(Relaxed), before);
    }
}
