//! One connection's loop. All requests of one read are handled together, and all replies that are ready leave in one
//! write. While a peer does not take its replies, or the budget has no room for it, nothing more is read from it.

use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use ogive_model::Malformed;
use ogive_protocol::error;
use ogive_protocol::frame::{Command, Header, ReplyTo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::task::coop::has_budget_remaining;
use tokio::time::{Instant, Sleep, sleep};

use super::received::Received;
use super::replies::Answer;
use super::{Peer, Replies, Session};
use crate::memory::{ALLOWANCE_BYTES, Account, Budget, CHECK_PERIOD, Overdraft, Transfer};
use crate::unhandled::{Case, Reason};

/// How long a closing connection has to answer what it has read.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// What the budget must grant before one more request is handled, or one more reply is worked out.
const NEXT_STEP_BYTES: usize = 2 << 10;
const UNKNOWN_CODE: &str = "this port has no request of that code";

struct Connection<T, S> {
    stream: T,
    peer: Peer,
    session: S,
    replies: Replies,
    header: Header,
    received: Received,
    /// `received` may hold whole frames that had to wait.
    has_backlog: bool,
    is_reading: bool,
    /// Something was read or written since this was last cleared.
    is_active: bool,
    account: Account,
    overdraft: Option<Overdraft>,
    incoming: Transfer,
    outgoing: Transfer,
    /// Runs while the account exceeds its allowance.
    next_check: Option<Pin<Box<Sleep>>>,
}

/// Serves a connection until an end has closed it, or it has been silent for between one and two `idle_timeout`s.
pub(crate) async fn run(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    session: impl Session,
    idle_timeout: Duration,
    budget: Budget,
) {
    let mut connection = Connection {
        stream,
        peer: peer.clone(),
        session,
        replies: Replies::default(),
        header: Header::default(),
        received: Received::default(),
        has_backlog: false,
        is_reading: true,
        is_active: false,
        account: Account::new(budget),
        overdraft: None,
        incoming: Transfer::default(),
        outgoing: Transfer::default(),
        next_check: None,
    };

    let mut closed = pin!(peer.closed());
    let mut timer = pin!(sleep(idle_timeout));
    std::future::poll_fn(|context| {
        let was_reading = connection.is_reading;
        if was_reading && closed.as_mut().poll(context).is_ready() {
            connection.stop_reading();
        }
        if connection.poll(context).is_ready() {
            return Poll::Ready(());
        }
        if was_reading && !connection.is_reading {
            timer.as_mut().reset(Instant::now() + DRAIN_TIMEOUT);
        }
        loop {
            ready!(timer.as_mut().poll(context));
            if !connection.is_reading || !connection.is_active {
                return Poll::Ready(());
            }
            connection.is_active = false;
            timer.as_mut().reset(Instant::now() + idle_timeout);
        }
    })
    .await;
    connection.stop_reading();
}

impl<T: AsyncRead + AsyncWrite + Unpin, S: Session> Connection<T, S> {
    fn stop_reading(&mut self) {
        if self.is_reading {
            self.is_reading = false;
            self.received = Received::default();
            self.account.stop_waiting();
            self.peer.end();
            self.session.closed();
        }
    }

    /// Ready once nothing more is read and all is answered.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            let mut progress = self.poll_read(context);
            progress |= self.poll_answers(context);
            if self.replies.has_room() {
                self.replies.append(self.peer.take_unsent(context.waker()));
            }
            progress |= self.poll_write(context);
            progress |= self.settle_account();
            if progress || self.poll_check(context) {
                continue;
            }

            if self.replies.unwritten.is_empty() && self.peer.has_finished() {
                // If this fails the peer has gone, which the next read tells.
                _ = Pin::new(&mut self.stream).poll_shutdown(context);
            }
            return if !self.is_reading && self.replies.is_idle() { Poll::Ready(()) } else { Poll::Pending };
        }
    }

    /// Returns whether anything was read or handled.
    fn poll_read(&mut self, context: &mut Context<'_>) -> bool {
        // The spare is for one request, and is given back when that has been answered.
        let has_used_spare = self.account.has_spare() && self.received.bytes.is_empty();
        if !self.is_reading
            || !self.replies.takes_requests()
            || has_used_spare
            || !self.session.takes_requests(context.waker())
        {
            self.account.stop_waiting();
            self.incoming.waive();
            return false;
        }

        match self.poll_requests(context) {
            Poll::Ready(Ok(())) => true,
            Poll::Ready(Err(error)) => {
                if error.kind() == io::ErrorKind::InvalidData {
                    self.report_malformed_frame(&error);
                }
                self.stop_reading();
                false
            }
            Poll::Pending => {
                // A task that has used up its turn is told to wait though there is more to read.
                if self.received.bytes.is_empty() && has_budget_remaining() {
                    self.session.caught_up();
                }
                false
            }
        }
    }

    #[cold]
    fn report_malformed_frame(&self, error: &io::Error) {
        let Some(unhandled) = self.peer.unhandled() else {
            tracing::warn!(server = %self.peer.address(), %error, "closing the connection, since a frame is malformed");
            return;
        };
        let case = Case::new(self.peer.source(), "unknown program", "a frame", Reason::Malformed);
        unhandled.note(case, &format!("{error}, so the connection was closed"));
    }

    /// Returns whether any request was answered.
    fn poll_answers(&mut self, context: &mut Context<'_>) -> bool {
        let mut progress = false;
        while self.replies.has_room()
            && (self.replies.unwritten.is_empty() || self.account.try_hold(self.held_bytes() + NEXT_STEP_BYTES))
            && let Some(Answer { frames, replaceable }) = self.replies.poll_answer(context)
        {
            let start = self.replies.unwritten.len();
            self.replies.append(frames);
            if self.replies.unwritten.len() - start > ALLOWANCE_BYTES {
                self.pay_for_reply(start, replaceable);
            }
            progress = true;
        }
        progress
    }

    /// Finds room for the large reply that is unwritten from `start` on, or else replaces it if it may.
    fn pay_for_reply(&mut self, start: usize, replaceable: Option<ReplyTo>) {
        if self.account.try_hold(self.held_bytes()) {
            return;
        }
        let Some(to) = replaceable else {
            self.overdraft = Some(Overdraft::new(self.account.budget()));
            return;
        };
        if !self.account.try_spare() {
            self.replies.unwritten.truncate(start);
            self.replies.unwritten.shrink_to_fit();
            self.replies.now(Some(to), &error::to_reply(self.account.budget().refuse()));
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
                Poll::Ready(Ok(count @ 1..)) => {
                    *written += count;
                    self.is_active = true;
                    self.outgoing.moved(count);
                }
                // The peer has gone. What it sent before is still read and carried out.
                Poll::Ready(_) => break,
            }
        }

        // TLS keeps what the socket did not take.
        if Pin::new(&mut self.stream).poll_flush(context).is_pending() {
            return false;
        }
        *unwritten = Vec::new();
        *written = 0;
        self.overdraft = None;
        self.outgoing.waive();
        true
    }

    fn poll_requests(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.has_backlog {
            if self.received.poll_room(context, &mut self.account, self.replies.held_bytes()).is_pending() {
                self.incoming.waive();
                return Poll::Pending;
            }
            let count = ready!(pin!(self.stream.read_buf(&mut self.received.bytes)).poll(context))?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            if !self.account.has_spare() {
                self.received.note_read(count);
            }
            self.is_active = true;
            self.incoming.moved(count);
        }

        let handled = self.handle_frames();
        self.session.end_of_read(&mut self.replies);
        let handled = handled.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        self.received.consume(handled);
        if self.has_backlog && handled == 0 {
            return self.account.poll_pool(context).map(Ok);
        }
        self.account.stop_waiting();
        Poll::Ready(Ok(()))
    }

    /// Returns how many bytes were handled.
    fn handle_frames(&mut self) -> Result<usize, Malformed> {
        let mut handled = 0;
        self.has_backlog = false;
        while let Some(size) = self.received.whole_frame_at(handled)? {
            if !self.may_handle(handled + size == self.received.bytes.len()) {
                self.has_backlog = true;
                break;
            }
            self.handle_frame(handled..handled + size)?;
            handled += size;
        }
        Ok(handled)
    }

    fn may_handle(&mut self, is_last: bool) -> bool {
        // A connection can always have one request under way, since its bytes have been paid for already.
        let is_paid_for = self.replies.is_idle() || (is_last && self.account.has_spare());
        self.replies.takes_requests() && (is_paid_for || self.account.try_hold(self.held_bytes() + NEXT_STEP_BYTES))
    }

    fn handle_frame(&mut self, range: Range<usize>) -> Result<(), Malformed> {
        #[expect(clippy::indexing_slicing, reason = "the frame has been found there")]
        let frame = &self.received.bytes[range];
        let body = self.header.decode(frame)?;
        let header_bytes = frame.len() - body.len();

        if self.header.is_reply() {
            self.peer.deliver(Command { header: self.header.clone(), body: Bytes::copy_from_slice(body) });
        } else {
            let reply_start = self.replies.unwritten.len();
            let is_repeatable = !self.session.takes_what_it_returns(&self.header);
            if !is_repeatable {
                self.replies.taking_from = Some(self.account.budget().clone());
            }
            self.session.request(&self.header, body, &mut self.replies);
            self.finish_request(reply_start, is_repeatable);
        }

        // Its buffers are used again, and nothing pays for them.
        if header_bytes > ALLOWANCE_BYTES {
            self.header = Header::default();
        }
        Ok(())
    }

    /// Follows up the request that the session has just handled. A reply that it gave at once begins at `reply_start`.
    #[inline]
    fn finish_request(&mut self, reply_start: usize, is_repeatable: bool) {
        self.replies.taking_from = None;
        if std::mem::take(&mut self.replies.was_unsupported)
            && let Some(unhandled) = self.peer.unhandled()
        {
            unhandled.note_request(self.peer.source(), &self.header, Reason::Unsupported, UNKNOWN_CODE);
        }
        if self.replies.unwritten.len() - reply_start > ALLOWANCE_BYTES {
            let replaceable = if is_repeatable { self.header.reply_to() } else { None };
            self.pay_for_reply(reply_start, replaceable);
        }
    }

    fn held_bytes(&self) -> usize {
        self.received.bytes.capacity() + self.replies.held_bytes()
    }

    /// Tells the budget what is held now. Returns whether that gave the spare back.
    fn settle_account(&mut self) -> bool {
        let had_spare = self.account.has_spare();
        let unsent_bytes = if self.replies.has_room() { 0 } else { self.peer.unsent_bytes() };
        self.account.hold(self.held_bytes() + unsent_bytes);
        had_spare && !self.account.has_spare()
    }

    /// Now and then, frees what a heavy connection no longer uses, and closes it if it has stalled. Returns whether it
    /// has looked.
    fn poll_check(&mut self, context: &mut Context<'_>) -> bool {
        if self.next_check.is_none() && self.account.exceeds_allowance() {
            self.next_check = Some(Box::pin(sleep(CHECK_PERIOD)));
            self.start_period();
        }
        let Some(timer) = &mut self.next_check else { return false };
        if timer.as_mut().poll(context).is_pending() {
            return false;
        }

        let is_stalled = self.start_period() && self.account.exceeds_allowance();
        if self.account.must_close(self.peer.address(), is_stalled) {
            self.stop_reading();
        }
        self.received.shrink();
        self.settle_account();
        self.next_check = if self.account.exceeds_allowance() { Some(Box::pin(sleep(CHECK_PERIOD))) } else { None };
        true
    }

    /// Returns whether the peer sent too little of a frame, or read too little of its replies, in the last one.
    fn start_period(&mut self) -> bool {
        let frame_bytes = self.received.first_frame_bytes();
        let missing_bytes = frame_bytes.saturating_sub(self.received.bytes.len());
        let Replies { unwritten, written, .. } = &self.replies;
        let sends_too_little = self.incoming.check_stalled(missing_bytes, frame_bytes);
        let reads_too_little = self.outgoing.check_stalled(unwritten.len() - written, unwritten.len());
        sends_too_little || reads_too_little
    }
}
