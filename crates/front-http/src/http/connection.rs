//! An HTTP connection: what it may ask, the memory that it holds, and its end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ogive_model::{ErrorKind, Source};
use ogive_remoting::{Admission, Listener, Server, SharedAccount, Stream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::charged_stream::{ChargedStream, MAX_HEAD_BYTES, SMALL_REQUEST_BYTES};
use crate::api::Reply;

/// For the head of a request, and so for an idle connection, then for the memory for its body, and then for the body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// hyper sets no limit on a write, so a client that reads nothing would keep its place for ever. Every connection is
/// therefore ended at this age.
const MAX_AGE: Duration = Duration::from_mins(10);
/// How long a connection that is being ended has to finish the request that it is in.
const LAST_REQUEST: Duration = Duration::from_mins(3);
/// An answer up to this size is part of what the connection has paid for.
const SMALL_ANSWER_BYTES: u64 = 8 << 10;

/// What a handler knows of its connection. Each request has one among its extensions.
#[derive(Clone)]
pub struct Client {
    pub source: Source,
    /// The address that it has connected to.
    pub local: SocketAddr,
    /// For the memory that its requests hold.
    pub account: SharedAccount,
}

/// What a request is for, as far as admitting it goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Probe,
    Scrape,
    /// It changes nothing, so its client can ask again.
    Read,
    Change,
}

impl Purpose {
    fn of<B>(request: &hyper::Request<B>) -> Self {
        match request.uri().path() {
            "/healthz" | "/readyz" => Self::Probe,
            "/metrics" => Self::Scrape,
            _ if request.method().is_safe() => Self::Read,
            _ => Self::Change,
        }
    }
}

struct Connection {
    server: Server,
    router: TowerToHyperService<Router>,
    admission: Admission,
    client: Client,
    first_request: Notify,
    /// Counts it among the server's clients, from its first request that is neither a probe nor a scrape.
    counted: OnceLock<Box<dyn Send + Sync>>,
}

/// Serves `router` to the connections of `listener`, until `server` stops.
pub fn accept(server: &Server, listener: Listener, router: Router) {
    let shared = server.clone();
    let serve_one = move |stream, admission| serve(shared.clone(), router.clone(), stream, admission);
    server.serve_probed(listener, &["http/1.1"], serve_one);
}

/// Serves one connection until it ends.
pub async fn serve(server: Server, router: Router, mut stream: Stream, admission: Admission) {
    // A connection that was reset before it was accepted has no addresses, and is nobody's trouble.
    let (Ok(source), Ok(local)) = (stream.source(), stream.local_address()) else { return };
    let account = stream.open_account(server.budget());
    let connection = Connection {
        server,
        router: TowerToHyperService::new(router),
        admission,
        client: Client { source, local, account },
        first_request: Notify::new(),
        counted: OnceLock::new(),
    };
    tokio::select! {
        () = connection.serve(stream) => {}
        () = connection.client.account.stalled(source.address()) => {}
    }
}

impl Connection {
    async fn serve(&self, stream: Stream) {
        let is_admitted = self.admission == Admission::Full;
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).keep_alive(is_admitted);
        http.max_buf_size(if is_admitted { MAX_HEAD_BYTES } else { SMALL_REQUEST_BYTES });
        // Otherwise each answer is copied into a buffer that never shrinks.
        http.writev(true);

        let stream = TokioIo::new(ChargedStream::new(stream, self.client.account.clone()));
        let mut connection = pin!(http.serve_connection(stream, service_fn(|request| self.respond(request))));
        // One that is shut down before its first request is closed with no answer.
        let asked_to_leave = async {
            self.first_request.notified().await;
            self.server.stop_begun().await;
        };
        tokio::select! {
            biased;
            // An error is the client's: it has gone, or has sent what is no HTTP.
            _ = connection.as_mut() => return,
            () = asked_to_leave => {}
            () = self.server.last_calls() => {}
            () = sleep(MAX_AGE) => {}
        }

        connection.as_mut().graceful_shutdown();
        _ = timeout(LAST_REQUEST, connection).await;
    }

    async fn respond(&self, mut request: hyper::Request<Incoming>) -> Result<Response, Infallible> {
        self.first_request.notify_one();
        let purpose = Purpose::of(&request);
        if let Err(refusal) = self.admit(purpose) {
            return Ok(refusal.into_response());
        }

        request.extensions_mut().insert(self.client.clone());
        let response = self.router.call(request).await?;
        let mut response = self.pay_for(response, purpose).await.into_response();
        if self.server.is_stopping() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    fn admit(&self, purpose: Purpose) -> Result<(), Reply> {
        match (purpose, self.admission) {
            (Purpose::Probe, _) => Ok(()),
            (_, Admission::Untrusted) => {
                self.server.trusted_networks().log_refusal(self.client.source);
                let why =
                    "without authentication, this port serves only private addresses and those in trustedNetworks";
                Err(Reply::failure(StatusCode::FORBIDDEN, "UntrustedNetwork", why))
            }
            (Purpose::Scrape, _) => Ok(()),
            (Purpose::Read | Purpose::Change, Admission::AtCapacity) => {
                Err(ErrorKind::Unavailable.because("this node has all the connections that it takes").into())
            }
            (Purpose::Read | Purpose::Change, Admission::Full) => {
                self.counted.get_or_init(|| Box::new(self.server.count_client()));
                Ok(())
            }
        }
    }

    /// Has a large answer counted until it is written. If there is no room, a client that can ask again is told to.
    async fn pay_for(&self, response: Response, purpose: Purpose) -> Result<Response, Reply> {
        if response.body().size_hint().lower() <= SMALL_ANSWER_BYTES {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| ErrorKind::Failed.because(error))?;

        let account = &self.client.account;
        let reservation = if purpose == Purpose::Read {
            account.try_reserve_answer(body.len()).ok_or_else(|| account.budget().refuse())?
        } else {
            account.charge_answer(body.len())
        };
        Ok(Response::from_parts(head, Body::from(reservation.until_written(body))))
    }
}
