//! The other end of a connection: sending it requests, and matching its replies.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use foldhash::fast::FixedState;
use futures_util::future::Either;
use futures_util::task::AtomicWaker;
use ogive_model::Source;
use ogive_protocol::frame::{Command, MAX_FRAME_BYTES};
use ogive_protocol::signature::Credentials;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::unhandled::Unhandled;

/// Requests are refused while this much waits for a peer that does not read.
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// The most requests that may wait for a reply.
const MAX_CALLS: usize = 65_536;

/// Why a request got no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Not sent.
    #[error("the connection is closed")]
    Closed,
    /// Not sent.
    #[error("too many requests are waiting for the peer")]
    Congested,
    /// Not sent.
    #[error("the request exceeds {MAX_FRAME_BYTES} bytes")]
    TooLarge,
    /// Perhaps carried out.
    #[error("the connection closed before the reply came")]
    Lost,
    /// Perhaps carried out.
    #[error("no reply came within {0:?}")]
    Timeout(Duration),
}

#[derive(Default)]
struct Outbox {
    unsent: Vec<u8>,
    /// Who waits for which reply. The keys are this end's own, so the hash needs no secret seed, and without one the
    /// calls of a closed connection fail in the same order in every run of a simulation.
    calls: HashMap<i32, oneshot::Sender<Command>, FixedState>,
    last_opaque: i32,
    /// It takes no more requests.
    has_ended: bool,
}

struct Shared {
    source: Source,
    local_address: SocketAddr,
    outbox: Mutex<Outbox>,
    /// Wakes the connection's task.
    task: AtomicWaker,
    closing: CancellationToken,
    is_finishing: AtomicBool,
    credentials: OnceLock<Arc<Credentials>>,
    unhandled: Option<Unhandled>,
}

/// A handle to a connection, which lives until either end closes it.
#[derive(Clone)]
pub struct Peer(Arc<Shared>);

impl Peer {
    pub(crate) fn new(
        source: Source,
        local_address: SocketAddr,
        closing: CancellationToken,
        unhandled: Option<Unhandled>,
    ) -> Self {
        // A socket that takes both families shows IPv4 addresses inside IPv6 ones.
        let local_address = SocketAddr::new(local_address.ip().to_canonical(), local_address.port());
        Self(Arc::new(Shared {
            source,
            local_address,
            outbox: Mutex::default(),
            task: AtomicWaker::new(),
            closing,
            is_finishing: AtomicBool::new(false),
            credentials: OnceLock::new(),
            unhandled,
        }))
    }

    /// The other end's address.
    pub fn address(&self) -> SocketAddr {
        self.0.source.address()
    }

    /// Where the other end is, as far as access goes.
    pub fn source(&self) -> Source {
        self.0.source
    }

    /// Where a client's requests that are malformed or unsupported are noted. A server's are not, since a client is
    /// free to ignore them.
    pub fn unhandled(&self) -> Option<&Unhandled> {
        self.0.unhandled.as_ref()
    }

    /// This end's address.
    pub fn local_address(&self) -> SocketAddr {
        self.0.local_address
    }

    /// Stops reading. Requests that were already read are still answered.
    pub fn close(&self) {
        self.0.closing.cancel();
    }

    /// Takes no more requests, and tells the other end so once those that are queued have left. That end answers what
    /// it has read, held requests at once, and then closes the connection.
    pub fn finish(&self) {
        self.0.outbox.lock().has_ended = true;
        self.0.is_finishing.store(true, Ordering::SeqCst);
        self.0.task.wake();
    }

    /// Whether [`Peer::finish`] has been called.
    pub fn is_finishing(&self) -> bool {
        self.0.is_finishing.load(Ordering::SeqCst)
    }

    /// Whether no more will be read.
    pub fn is_closed(&self) -> bool {
        self.0.closing.is_cancelled()
    }

    /// Completes when no more will be read.
    pub fn closed(&self) -> WaitForCancellationFutureOwned {
        self.0.closing.clone().cancelled_owned()
    }

    /// A token that is cancelled when no more will be read.
    pub fn closing_token(&self) -> CancellationToken {
        self.0.closing.child_token()
    }

    /// Queues a request that wants no reply.
    pub fn notify(&self, request: &Command) -> Result<(), CallError> {
        let signed = self.signed(request);
        let request = signed.as_ref().unwrap_or(request);
        self.queue(|outbox| request.encode_one_way(&mut outbox.unsent))
    }

    /// Queues a request at once, so that requests leave in the order of the calls, and gives its reply.
    pub fn call(
        &self,
        request: &Command,
        timeout: Duration,
    ) -> impl Future<Output = Result<Command, CallError>> + use<> {
        match self.try_call(request, timeout) {
            Ok(reply) => Either::Left(reply),
            Err(error) => Either::Right(std::future::ready(Err(error))),
        }
    }

    /// The same, but says at once if the request was not sent.
    pub fn try_call(
        &self,
        request: &Command,
        timeout: Duration,
    ) -> Result<impl Future<Output = Result<Command, CallError>> + use<>, CallError> {
        let signed = self.signed(request);
        let request = signed.as_ref().unwrap_or(request);
        let (answer, reply) = oneshot::channel();
        let mut call = Call { peer: self.clone(), opaque: None };
        self.queue(|outbox| {
            outbox.last_opaque = outbox.last_opaque.wrapping_add(1);
            call.opaque = Some(outbox.last_opaque);
            outbox.calls.insert(outbox.last_opaque, answer);
            request.encode_request(outbox.last_opaque, &mut outbox.unsent);
        })?;

        let deadline = Instant::now() + timeout;
        Ok(async move {
            let _forgotten_when_dropped = call;
            match timeout_at(deadline, reply).await {
                Ok(Ok(reply)) => Ok(reply),
                Ok(Err(_)) => Err(CallError::Lost),
                Err(_) => Err(CallError::Timeout(timeout)),
            }
        })
    }

    pub(crate) fn sign_with(&self, credentials: Arc<Credentials>) {
        assert!(self.0.credentials.set(credentials).is_ok(), "a connection signs for one user");
    }

    fn signed(&self, request: &Command) -> Option<Command> {
        self.0.credentials.get().map(|credentials| credentials.sign(request))
    }

    fn queue(&self, encode: impl FnOnce(&mut Outbox)) -> Result<(), CallError> {
        let mut outbox = self.0.outbox.lock();
        let before = outbox.unsent.len();
        if outbox.has_ended {
            return Err(CallError::Closed);
        }
        if before > MAX_UNSENT_BYTES || outbox.calls.len() >= MAX_CALLS {
            return Err(CallError::Congested);
        }

        encode(&mut outbox);
        if outbox.unsent.len() - before > MAX_FRAME_BYTES {
            outbox.unsent.truncate(before);
            return Err(CallError::TooLarge);
        }
        drop(outbox);
        self.0.task.wake();
        Ok(())
    }

    /// Takes the queued requests, and has `waker` woken by the next one.
    pub(super) fn take_unsent(&self, waker: &Waker) -> Vec<u8> {
        self.0.task.register(waker);
        std::mem::take(&mut self.0.outbox.lock().unsent)
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        self.0.outbox.lock().unsent.len()
    }

    /// Whether the last request has been taken.
    pub(super) fn has_finished(&self) -> bool {
        self.is_finishing() && self.unsent_bytes() == 0
    }

    pub(super) fn deliver(&self, reply: Command) {
        let caller = self.0.outbox.lock().calls.remove(&reply.header.opaque);
        if let Some(caller) = caller {
            // The caller may have stopped waiting just now.
            _ = caller.send(reply);
        }
    }

    /// Fails every call that waits, and every later one.
    pub(super) fn end(&self) {
        self.close();
        let mut outbox = self.0.outbox.lock();
        outbox.has_ended = true;
        outbox.calls.clear();
    }
}

/// Frees a call's place, however its wait ends.
struct Call {
    peer: Peer,
    /// Set once the call has a place.
    opaque: Option<i32>,
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(opaque) = self.opaque {
            self.peer.0.outbox.lock().calls.remove(&opaque);
        }
    }
}
