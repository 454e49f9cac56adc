//! The gRPC protocol of RocketMQ 5. Each call becomes Remoting requests, which go to this broker through memory and to
//! any other over TCP. So both protocols have the same rules, and one endpoint reaches every broker group.

mod access;
mod call;
mod caller;
mod client;
mod clients;
mod connection;
mod consume;
mod health;
mod layout;
mod lite;
mod message;
mod presence;
mod produce;
mod route;
mod sdk;
mod settings;
mod status;
mod telemetry;
mod wire;

use std::sync::Arc;

use ogive_remoting::Dialer;
use prost::Message;
use tokio::net::TcpListener;

use self::call::{Call, Failure};
use self::caller::Caller;
use self::clients::Clients;
use self::connection::Connection;
use self::status::Result;
use self::wire::Answer;
use crate::Gateway;

const SERVICE: &str = "apache.rocketmq.v2.MessagingService";
const HEALTH_SERVICE: &str = "grpc.health.v1.Health";

/// What all gRPC connections share.
struct Endpoint {
    gateway: Arc<Gateway>,
    /// The gateway's, which signs as this node while access control is on.
    dialer: Dialer,
    layouts: layout::Cache,
    clients: Clients,
}

impl Gateway {
    /// Serves gRPC, with TLS and without, until the server stops.
    pub fn serve_grpc(self: &Arc<Self>, listener: TcpListener) {
        let (is_guarded, dialer) = (self.broker.protection().authenticates, self.dialer.clone());
        let dialer =
            if is_guarded { dialer.signing(crate::remoting::access::node_credentials(&self.broker)) } else { dialer };
        let clients = Clients::new(self.server.budget());
        let endpoint = Arc::new(Endpoint { gateway: self.clone(), dialer, layouts: Default::default(), clients });
        let swept = endpoint.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = swept.clients.sweep() => {}
                () = swept.gateway.server.last_calls() => {}
            }
        });
        self.server.serve_streams(listener, &["h2"], move |stream| {
            let endpoint = endpoint.clone();
            async move { _ = connection::serve(endpoint, stream).await }
        });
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

/// Answers one call. Its future is allocated for every call. Above a kilobyte that is much slower, so handlers are
/// boxed apart.
fn carry_out(connection: &Arc<Connection>, head: http::request::Parts, mut call: Call) -> impl Future<Output = ()> {
    let http::request::Parts { uri, headers, .. } = head;
    let headers = Box::new(headers);
    async move {
        let identify = move || Caller::identify(connection, &headers);
        let result = dispatch(connection, uri.path(), identify, &mut call).await;
        if let Some((reason, error)) = result.as_ref().err().and_then(Failure::as_unhandled) {
            connection.note_unhandled(uri.path(), reason, error);
        }
        call.end(result);
    }
}

/// Only a method of RocketMQ's own asks who calls it.
async fn dispatch(
    connection: &Connection,
    path: &str,
    identify: impl FnOnce() -> Result<Caller>,
    call: &mut Call,
) -> std::result::Result<(), Failure> {
    call.admit()?;
    macro_rules! as_caller {
        ($caller:ident => $answer:expr) => {
            match identify() {
                Ok($caller) => $answer.await,
                Err(status) => call.answer(&Answer { status: Some(status) }).await,
            }
        };
    }
    macro_rules! run {
        ($handler:path) => {
            as_caller!(caller => unary(call, |request| $handler(&caller, request)))
        };
    }
    let (service, method) = path.trim_start_matches('/').split_once('/').ok_or(Failure::UNKNOWN_METHOD)?;
    match (service, method) {
        (SERVICE, "SendMessage") => {
            call.limit_bytes = ogive_protocol::frame::MAX_FRAME_BYTES;
            run!(produce::send)
        }
        (SERVICE, "EndTransaction") => run!(produce::end_transaction),
        (SERVICE, "RecallMessage") => run!(produce::recall),
        (SERVICE, "ReceiveMessage") => as_caller!(caller => Box::pin(consume::receive(&caller, call))),
        (SERVICE, "AckMessage") => run!(consume::acknowledge),
        (SERVICE, "ChangeInvisibleDuration") => run!(consume::change_invisible_time),
        (SERVICE, "ForwardMessageToDeadLetterQueue") => run!(consume::bury),
        (SERVICE, "SyncLiteSubscription") => run!(lite::subscribe),
        (SERVICE, "QueryRoute") => run!(route::route),
        (SERVICE, "QueryAssignment") => run!(route::assignments),
        (SERVICE, "Telemetry") => as_caller!(caller => Box::pin(telemetry::serve(&caller, call))),
        (SERVICE, "Heartbeat") => run!(settings::heartbeat),
        (SERVICE, "NotifyClientTermination") => run!(settings::leave),
        (HEALTH_SERVICE, "Check") => Box::pin(health::check(connection, call)).await,
        (HEALTH_SERVICE, "Watch") => Box::pin(health::watch(connection, call)).await,
        _ => Err(Failure::UNKNOWN_METHOD),
    }
}
