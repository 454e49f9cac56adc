//! One HTTP/2 connection, which may carry one call or the calls of many clients.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::request::Parts;
use ogive_model::Source;
use ogive_remoting::{Case, Reason, Server, SharedAccount, Stream};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Call;
use super::authority::OneAuthority;
use super::memory::{CONNECTION_WINDOW_BYTES, Memory, STREAM_WINDOW_BYTES};

const MAX_CALLS: u32 = 4096;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// A connection that has had no call for between one and two of these is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection that is made while the node stops is sent GOAWAY only after this, since its client may have nowhere
/// else to go, and would come back at once.
const SHORTEST_STAY: Duration = Duration::from_secs(5);
/// At the end, how long a client has to take its last answers and close.
const LINGER: Duration = Duration::from_secs(1);

type Http2 = h2::server::Connection<OneAuthority<Stream>, Bytes>;

/// What a call knows of its connection.
pub(crate) struct Connection {
    /// No other connection of its endpoint has it.
    pub number: u64,
    pub source: Source,
    /// The address of this node that the client has dialled.
    pub local_ip: IpAddr,
    /// It has been sent GOAWAY, so nothing is held for it any longer.
    pub closing: CancellationToken,
    is_lost: AtomicBool,
}

impl Connection {
    fn new(number: u64, stream: &Stream) -> std::io::Result<Self> {
        Ok(Self {
            number,
            source: stream.source()?,
            // A socket that takes both families shows IPv4 addresses inside IPv6 ones.
            local_ip: stream.local_address()?.ip().to_canonical(),
            closing: CancellationToken::new(),
            is_lost: AtomicBool::new(false),
        })
    }

    /// Tells the operator of a request that was malformed or unsupported.
    pub fn note_unhandled(&self, server: &Server, request: &str, reason: Reason, error: &str) {
        server.unhandled().note(Case::new(self.source, "gRPC", request, reason), error);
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

/// Hands each call to `carry_out`. All calls of a connection run in its task, so those of one read reach the shard
/// together.
pub(crate) async fn serve<F: Future<Output = ()>>(
    server: &Server,
    mut stream: Stream,
    number: u64,
    carry_out: impl Fn(Arc<Connection>, Parts, Call) -> F,
) {
    let counted = server.count_client();
    // A connection that was reset before it was accepted has no addresses.
    let Ok(connection) = Connection::new(number, &stream) else { return };
    let connection = Arc::new(connection);
    let account = stream.open_account(server.budget());
    let Some(http2) = handshake(server, &connection, stream).await else { return };

    let mut calls = FuturesUnordered::new();
    take_calls(server, &connection, http2, &account, &mut calls, carry_out).await;
    drop(counted);

    // Its calls run to their ends. A receive that was only dropped could lease a message to nobody.
    while !calls.is_empty() {
        tokio::select! {
            biased;
            _ = calls.next() => {}
            () = server.stop_begun(), if !connection.closing.is_cancelled() => connection.closing.cancel(),
        }
    }
}

async fn handshake(server: &Server, connection: &Connection, stream: Stream) -> Option<Http2> {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_CALLS)
        // By default the connection ends when one read holds over 20 calls that were given up, as after a pause here.
        .max_pending_accept_reset_streams(MAX_CALLS as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .handshake(OneAuthority::new(stream));
    let result = tokio::select! {
        biased;
        result = timeout(IDLE_TIMEOUT, handshake) => result.ok()?,
        () = server.last_calls() => return None,
    };
    if let Err(error) = &result
        && !error.is_io()
    {
        let text = "it is not HTTP/2, and this port is for gRPC";
        connection.note_unhandled(server, "a connection", Reason::Malformed, text);
    }
    result.ok()
}

/// Accepts calls and drives them until the connection is lost. Those that have not ended by then remain in `calls`.
async fn take_calls<F: Future<Output = ()>>(
    server: &Server,
    connection: &Arc<Connection>,
    mut http2: Http2,
    account: &SharedAccount,
    calls: &mut FuturesUnordered<F>,
    carry_out: impl Fn(Arc<Connection>, Parts, Call) -> F,
) {
    let memory = Arc::new(Memory::new(account.clone()));
    // In a set, they are polled only when they have been woken, and not for every call.
    let mut endings = FuturesUnordered::from_iter([
        time_to_leave(server).map(|()| Ending::Stop).boxed(),
        account.stalled(connection.source.address()).map(|()| Ending::Stalled).boxed(),
    ]);
    let mut lingered = pin!(server.last_calls().then(|()| sleep(LINGER)));
    let mut idle_checks = interval_at(Instant::now() + IDLE_TIMEOUT, IDLE_TIMEOUT);
    let mut is_closing = false;
    let mut is_idle = true;

    loop {
        tokio::select! {
            biased;
            Some(()) = calls.next() => {}
            _ = idle_checks.tick() => {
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
                    tracing::debug!(source = %connection.source, "closing a connection that has too many calls");
                    break;
                }
                is_idle = false;
                let (head, input) = request.into_parts();
                let call = Call::new(&head.headers, input, respond, memory.clone());
                calls.push(carry_out(connection.clone(), head, call));
            }
            () = &mut lingered, if is_closing && calls.is_empty() => break,
        }
    }
    connection.is_lost.store(true, Ordering::Relaxed);
}

/// Completes when a connection that has just been made must be sent GOAWAY.
async fn time_to_leave(server: &Server) {
    if server.is_stopping() {
        // Whichever comes first ends the stay.
        _ = timeout(SHORTEST_STAY, server.last_calls()).await;
    }
    server.stop_begun().await;
}
