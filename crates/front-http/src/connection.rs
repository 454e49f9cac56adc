//! An HTTP connection: what it may ask, the memory that it holds, and its end.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ogive_broker::Cause;
use ogive_remoting::{Admission, Reservation, Server, SharedAccount, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::http::{Ends, READ_TIMEOUT};
use crate::operation::Answer;

/// hyper sets no limit on a write, so a client that reads nothing would keep its place for ever. Every connection is
/// therefore ended at this age, and has the second time to finish the request that it is in.
const MAX_AGE: Duration = Duration::from_mins(10);
const LAST_REQUEST: Duration = Duration::from_mins(3);
/// For a request's head. hyper's buffer grows up to this with any large request, and stays so.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// A request up to this size leaves that buffer small. A probe must not be larger.
const SMALL_REQUEST_BYTES: usize = 32 << 10;
/// An answer up to this size is part of what the connection has paid for.
const SMALL_ANSWER_BYTES: usize = 8 << 10;

/// What a request is for, as far as admitting it goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Probe,
    Scrape,
    Work,
}

impl Purpose {
    fn of(path: &str) -> Self {
        match path {
            "/healthz" | "/readyz" => Self::Probe,
            "/metrics" => Self::Scrape,
            _ => Self::Work,
        }
    }
}

struct Connection {
    server: Server,
    router: TowerToHyperService<Router>,
    admission: Admission,
    ends: Ends,
    account: SharedAccount,
    first_request: Notify,
    /// Set from its first request that is neither a probe nor a scrape.
    counted: OnceLock<Box<dyn Send + Sync>>,
}

/// Serves `router` to the connections of `listener`, until `server` stops.
pub fn accept(server: &Server, listener: TcpListener, router: Router) {
    let shared = server.clone();
    server.serve_probed(listener, &["http/1.1"], move |mut stream, admission| {
        let server = shared.clone();
        let router = TowerToHyperService::new(router.clone());
        async move {
            let (Ok(from), Ok(local)) = (stream.source(), stream.local_addr()) else { return };
            let connection = Connection {
                account: stream.open_account(server.budget()),
                server,
                router,
                admission,
                ends: Ends { from, local },
                first_request: Notify::new(),
                counted: OnceLock::new(),
            };
            tokio::select! {
                () = connection.serve(stream) => {}
                () = connection.account.stalled(from.address()) => {}
            }
        }
    });
}

impl Connection {
    async fn serve(&self, stream: Stream) {
        let is_admitted = self.admission == Admission::Full;
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).keep_alive(is_admitted);
        http.max_buf_size(if is_admitted { MAX_HEAD_BYTES } else { SMALL_REQUEST_BYTES });
        // Otherwise each answer is copied into a buffer that never shrinks.
        http.writev(true);
        let stream = Buffered { stream, account: self.account.clone(), request_bytes: 0, buffer: None };
        let service = service_fn(|request| self.respond(request));
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        // One that is shut down before its first request is closed with no answer.
        let asked_to_leave = async {
            self.first_request.notified().await;
            self.server.stop_begun().await;
        };
        tokio::select! {
            biased;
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
        let purpose = Purpose::of(request.uri().path());
        if let Err(refusal) = self.admit(purpose) {
            return Ok(refusal.into_response());
        }
        let is_repeatable = purpose == Purpose::Work && request.method().is_safe();
        request.extensions_mut().insert(self.ends);
        request.extensions_mut().insert(self.account.clone());
        let response = self.router.call(request).await?;
        let mut response = self.pay_for(response, is_repeatable).await.into_response();
        if self.server.is_stopping() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    fn admit(&self, purpose: Purpose) -> Result<(), Answer> {
        match (purpose, self.admission) {
            (Purpose::Probe, _) => Ok(()),
            (_, Admission::Untrusted) => {
                self.server.networks().log_refusal(self.ends.from);
                let why =
                    "without authentication, this port serves only private addresses and those in trustedNetworks";
                Err(Answer::failure(403, "UntrustedNetwork", why))
            }
            (Purpose::Scrape, _) => Ok(()),
            (Purpose::Work, Admission::Crowded) => {
                Err(Cause::Unavailable.because("this node has all the connections that it takes").into())
            }
            (Purpose::Work, Admission::Full) => {
                self.counted.get_or_init(|| Box::new(self.server.count_client()));
                Ok(())
            }
        }
    }

    /// Has a large answer counted until it is written. If there is no room, the client asks again if it can.
    async fn pay_for(&self, response: Response, is_repeatable: bool) -> Result<Response, Answer> {
        if response.body().size_hint().lower() <= SMALL_ANSWER_BYTES as u64 {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| Cause::Failed.because(error))?;
        let reservation = match is_repeatable {
            true => self.account.try_reserve_answer(body.len()),
            false => Some(self.account.charge_answer(body.len())),
        };
        let reservation = reservation.ok_or_else(|| Cause::Busy.because(self.account.budget().refuse()))?;
        Ok(Response::from_parts(head, Body::from(reservation.until_written(body))))
    }
}

/// A stream that pays for hyper's buffer once a request has made that large.
struct Buffered {
    stream: Stream,
    account: SharedAccount,
    /// Read since the last write.
    request_bytes: usize,
    buffer: Option<Reservation>,
}

impl Buffered {
    fn pay_for_buffer(&self) -> io::Result<Reservation> {
        match self.account.try_reserve(MAX_HEAD_BYTES) {
            Some(reservation) => Ok(reservation),
            // A body that has been let in is read to its end.
            None if self.account.awaits_client() => Ok(self.account.charge(MAX_HEAD_BYTES)),
            None => Err(io::Error::new(io::ErrorKind::OutOfMemory, self.account.budget().refuse())),
        }
    }
}

impl AsyncRead for Buffered {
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

impl AsyncWrite for Buffered {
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
