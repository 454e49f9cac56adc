//! The gRPC protocol of RocketMQ 5. Each call becomes Remoting requests, which go to this broker through memory and to
//! any other over TCP. So both protocols have the same rules, and one endpoint reaches every broker group.

mod access;
mod call;
mod client;
mod consume;
mod layout;
mod lite;
mod message;
mod produce;
mod route;
mod settings;
mod status;
mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use ogive_protocol::Source;
use ogive_remoting::{Dialer, Reservation, Server, SharedAccount, Stream};
use prost::Message;
use tokio::net::TcpListener;
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::call::{Call, Failure, Memory};
use self::client::Client;
use self::status::{Code, Result, ensure};
use self::wire::Answer;
use crate::Gateway;

const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";
/// Of one connection. Python and Node let all clients of a process share one.
const MAX_CLIENTS: usize = 1024;
const MAX_CALLS: u32 = 4096;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// What a client may send ahead, on one stream and on all.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;
/// A client that has made no call for between one and two of these is forgotten. They send a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(60);
/// What a client's pipe to the broker takes. That of a connection's first client is in the connection's allowance.
const CLIENT_BYTES: usize = 32 << 10;
/// A connection that is made while the node stops is sent GOAWAY only after this, since its client may have nowhere
/// else to go, and would come back at once.
const SHORTEST_STAY: Duration = Duration::from_secs(5);
/// At the end, how long a client has to take its last answers and close.
const LINGER: Duration = Duration::from_secs(1);

/// What all gRPC connections share.
struct Endpoint {
    gateway: Arc<Gateway>,
    /// For other brokers.
    dialer: Dialer,
    layouts: layout::Cache,
}

impl Gateway {
    /// Serves gRPC, with TLS and without, until the server stops.
    pub fn serve_grpc(self: &Arc<Self>, listener: TcpListener, dialer: Dialer) {
        let is_guarded = self.broker.protection().authenticates;
        let dialer =
            if is_guarded { dialer.signing(crate::remoting::access::node_credentials(&self.broker)) } else { dialer };
        let endpoint = Arc::new(Endpoint { gateway: self.clone(), dialer, layouts: Default::default() });
        self.server.serve_streams(listener, &["h2"], move |stream| {
            let endpoint = endpoint.clone();
            async move { _ = serve(endpoint, stream).await }
        });
    }
}

struct Known {
    client: Arc<Client>,
    /// It has made a call lately.
    is_heard: bool,
    _memory: Reservation,
}

/// The clients of one connection. They leave their groups with it.
struct Clients {
    endpoint: Arc<Endpoint>,
    addresses: (Source, SocketAddr),
    by_id: HashMap<String, Known>,
    account: SharedAccount,
    /// The connection has been sent GOAWAY.
    closing: CancellationToken,
}

impl Clients {
    fn get(&mut self, headers: &HeaderMap) -> Result<Arc<Client>> {
        let header = |name: &str| headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let user = access::authenticate(&self.endpoint.gateway.broker, header, self.addresses.0)?;
        let id = header("x-mq-client-id").unwrap_or_default();
        if let Some(known) = self.by_id.get_mut(id).filter(|known| !known.client.has_left()) {
            ensure!(known.client.user == user, Unauthenticated, "the client {id} is another user's");
            known.is_heard = true;
            return Ok(known.client.clone());
        }
        ensure!(!id.is_empty(), NoClientId, "the header x-mq-client-id is missing");
        self.by_id.retain(|_, known| !known.client.has_left());
        ensure!(self.by_id.len() < MAX_CLIENTS, Throttled, "one connection carries at most {MAX_CLIENTS} clients");
        let memory = self.account.try_reserve(if self.by_id.is_empty() { 0 } else { CLIENT_BYTES });
        let memory = memory.ok_or_else(|| Code::Throttled.because(self.account.budget().refuse()))?;
        let language = header("x-mq-language").unwrap_or_default();
        let client = Client::new(self.endpoint.clone(), id, user, language, self.addresses, self.closing.clone());
        let client = Arc::new(client);
        self.by_id.insert(id.into(), Known { client: client.clone(), is_heard: true, _memory: memory });
        Ok(client)
    }

    fn forget_silent(&mut self) {
        for (_, silent) in self.by_id.extract_if(|_, known| !std::mem::take(&mut known.is_heard)) {
            silent.client.forget();
        }
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.by_id.values().for_each(|known| known.client.leave());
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
async fn serve(endpoint: Arc<Endpoint>, mut stream: Stream) -> Option<()> {
    let server = endpoint.gateway.server.clone();
    let _counted = server.count_client();
    let addresses = (stream.source().ok()?, stream.local_addr().ok()?);
    let account = stream.open_account(server.budget());
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_CALLS)
        // By default the connection ends when one read holds over 20 calls that were given up, as after a pause here.
        .max_pending_accept_reset_streams(MAX_CALLS as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .handshake(stream);
    let mut connection = tokio::select! {
        biased;
        shaken = timeout(SILENCE, handshake) => shaken.ok()?.ok()?,
        () = server.last_calls() => return None,
    };
    let memory = Arc::new(Memory::new(account.clone()));
    // In a set, they are polled only when they have been woken, and not for every call.
    let endings = [
        time_to_leave(&server).map(|()| Ending::Stop).boxed(),
        account.stalled(addresses.0.address()).map(|()| Ending::Stalled).boxed(),
    ];
    let mut endings = FuturesUnordered::from_iter(endings);
    let mut is_closing = false;
    let mut lingered = pin!(server.last_calls().then(|()| sleep(LINGER)));
    let closing = CancellationToken::new();
    let mut clients = Clients { endpoint, addresses, by_id: HashMap::new(), account: account.clone(), closing };
    let mut calls = FuturesUnordered::new();
    let mut rounds = interval_at(Instant::now() + SILENCE, SILENCE);
    loop {
        tokio::select! {
            biased;
            Some(()) = calls.next() => {}
            _ = rounds.tick() => {
                clients.forget_silent();
                if clients.by_id.is_empty() {
                    return None;
                }
            }
            Some(ending) = endings.next() => match ending {
                Ending::Stop => {
                    connection.graceful_shutdown();
                    clients.closing.cancel();
                    is_closing = true;
                }
                Ending::Stalled => return None,
            },
            accepted = connection.accept() => {
                let (request, respond) = accepted?.ok()?;
                // A call that its client has reset no longer counts as a stream, but may still be waiting.
                if calls.len() >= 2 * MAX_CALLS as usize {
                    return None;
                }
                let (head, input) = request.into_parts();
                let client = clients.get(&head.headers);
                let mut call = Call::new(&head.headers, input, respond, memory.clone());
                let uri = head.uri;
                calls.push(async move {
                    let result = match (call.admit(), client) {
                        (Err(failure), _) => Err(failure),
                        (Ok(()), Ok(client)) => dispatch(uri.path(), &client, &mut call).await,
                        (Ok(()), Err(status)) => call.answer(&Answer { status: Some(status) }).await,
                    };
                    call.end(result);
                });
            }
            () = &mut lingered, if is_closing && calls.is_empty() => return None,
        }
    }
}

/// A call with one request and one answer. Every answer has its status in field 1, so a refusal looks the same for all.
async fn unary<R: Message + Default, A: Message, F: Future<Output = Result<A>>>(
    call: &mut Call,
    handler: impl FnOnce(R) -> F,
) -> std::result::Result<(), Failure> {
    let request = call.request().await?;
    match Box::pin(handler(request)).await {
        Ok(answer) => call.answer(&answer).await,
        Err(status) => call.answer(&Answer { status: Some(status) }).await,
    }
}

/// The stream ends with its connection's GOAWAY, and the client opens another wherever it connects next.
async fn telemetry(client: &Client, call: &mut Call) -> std::result::Result<(), Failure> {
    tokio::select! {
        biased;
        result = settings::telemetry(client, call) => result,
        () = client.closing.cancelled() => Ok(()),
    }
}

/// Its future is allocated for every call. Above a kilobyte that is much slower, so handlers are boxed apart.
async fn dispatch(path: &str, client: &Client, call: &mut Call) -> std::result::Result<(), Failure> {
    macro_rules! run {
        ($handler:path) => {
            unary(call, |request| $handler(client, request)).await
        };
    }
    match path.strip_prefix(SERVICE).unwrap_or_default() {
        "SendMessage" => {
            call.limit_bytes = ogive_protocol::frame::MAX_FRAME_BYTES;
            run!(produce::send)
        }
        "EndTransaction" => run!(produce::end_transaction),
        "RecallMessage" => run!(produce::recall),
        "ReceiveMessage" => Box::pin(consume::receive(client, call)).await,
        "AckMessage" => run!(consume::acknowledge),
        "ChangeInvisibleDuration" => run!(consume::change_invisible_time),
        "ForwardMessageToDeadLetterQueue" => run!(consume::bury),
        "SyncLiteSubscription" => run!(lite::subscribe),
        "QueryRoute" => run!(route::route),
        "QueryAssignment" => run!(route::assignments),
        "Telemetry" => Box::pin(telemetry(client, call)).await,
        "Heartbeat" => run!(settings::heartbeat),
        "NotifyClientTermination" => run!(settings::leave),
        _ => Err(Failure::UNKNOWN_METHOD),
    }
}
