//! One HTTP/2 connection, which may carry one call or the calls of many clients.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ogive_protocol::Source;
use ogive_remoting::{Case, Reason, Server, Stream};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Endpoint;
use super::call::{Call, Memory};

const MAX_CALLS: u32 = 4096;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// What a client may send ahead, on one stream and on all.
pub(super) const STREAM_WINDOW_BYTES: u32 = 1 << 20;
pub(super) const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;
/// A connection that has had no call for between one and two of these is closed.
const IDLE: Duration = Duration::from_secs(60);
/// A connection that is made while the node stops is sent GOAWAY only after this, since its client may have nowhere
/// else to go, and would come back at once.
const SHORTEST_STAY: Duration = Duration::from_secs(5);
/// At the end, how long a client has to take its last answers and close.
const LINGER: Duration = Duration::from_secs(1);

/// What a call knows of its connection.
pub(super) struct Connection {
    pub endpoint: Arc<Endpoint>,
    /// No other connection has it.
    pub number: u64,
    pub source: Source,
    pub local: SocketAddr,
    /// It has been sent GOAWAY, so nothing is held for it any longer.
    pub closing: CancellationToken,
    is_lost: AtomicBool,
}

impl Connection {
    fn new(endpoint: Arc<Endpoint>, stream: &Stream) -> std::io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            endpoint,
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            source: stream.source()?,
            local: stream.local_addr()?,
            closing: CancellationToken::new(),
            is_lost: AtomicBool::new(false),
        })
    }

    /// Tells the operator of a request that was malformed or unsupported.
    pub fn note_unhandled(&self, request: &str, reason: Reason, error: &str) {
        self.endpoint.gateway.server.unhandled().note(Case::new(self.source, "gRPC", request, reason), error);
    }

    /// Whether it has ended, so that its calls can no longer be answered.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }
}

/// Why a connection is told to end, or ended.
enum Ending {
    /// It is sent GOAWAY, and lasts until its calls are answered.
    Stop,
    /// Its client holds memory that others need, and makes no progress.
    Stalled,
}

/// Completes when a connection that has just been made must be sent GOAWAY.
async fn time_to_leave(server: &Server) {
    if server.is_stopping() {
        _ = timeout(SHORTEST_STAY, server.last_calls()).await;
    }
    server.stop_begun().await;
}

/// All calls of a connection run in its task, so those of one read reach the broker together.
pub(super) async fn serve(endpoint: Arc<Endpoint>, mut stream: Stream) -> Option<()> {
    let server = endpoint.gateway.server.clone();
    let counted = server.count_client();
    let connection = Arc::new(Connection::new(endpoint, &stream).ok()?);
    let account = stream.open_account(server.budget());
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_CALLS)
        // By default the connection ends when one read holds over 20 calls that were given up, as after a pause here.
        .max_pending_accept_reset_streams(MAX_CALLS as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .handshake(stream);
    let shaken = tokio::select! {
        biased;
        shaken = timeout(IDLE, handshake) => shaken.ok()?,
        () = server.last_calls() => return None,
    };
    if shaken.as_ref().is_err_and(|error| !error.is_io()) {
        connection.note_unhandled("a connection", Reason::Malformed, "it is not HTTP/2, and this port is for gRPC");
    }
    let mut http2 = shaken.ok()?;
    let memory = Arc::new(Memory::new(account.clone()));
    // In a set, they are polled only when they have been woken, and not for every call.
    let endings = [
        time_to_leave(&server).map(|()| Ending::Stop).boxed(),
        account.stalled(connection.source.address()).map(|()| Ending::Stalled).boxed(),
    ];
    let mut endings = FuturesUnordered::from_iter(endings);
    let mut is_closing = false;
    let mut is_idle = true;
    let mut lingered = pin!(server.last_calls().then(|()| sleep(LINGER)));
    let mut calls = FuturesUnordered::new();
    let mut rounds = interval_at(Instant::now() + IDLE, IDLE);
    loop {
        tokio::select! {
            biased;
            Some(()) = calls.next() => {}
            _ = rounds.tick() => {
                if is_idle && calls.is_empty() {
                    break;
                }
                is_idle = true;
            }
            Some(ending) = endings.next() => match ending {
                Ending::Stop => {
                    http2.graceful_shutdown();
                    connection.closing.cancel();
                    is_closing = true;
                }
                Ending::Stalled => break,
            },
            accepted = http2.accept() => {
                let Some(Ok((request, respond))) = accepted else { break };
                // A call that its client has reset no longer counts as a stream, but may still be waiting.
                if calls.len() >= 2 * MAX_CALLS as usize {
                    break;
                }
                is_idle = false;
                let (head, input) = request.into_parts();
                let call = Call::new(&head.headers, input, respond, memory.clone());
                calls.push(super::carry_out(&connection, head, call));
            }
            () = &mut lingered, if is_closing && calls.is_empty() => break,
        }
    }
    connection.is_lost.store(true, Ordering::Relaxed);
    drop((http2, counted));
    // Its calls run to their ends. A receive that was only dropped could lease a message to nobody.
    while !calls.is_empty() {
        tokio::select! {
            _ = calls.next() => {}
            () = server.stop_begun(), if !connection.closing.is_cancelled() => connection.closing.cancel(),
        }
    }
    Some(())
}
