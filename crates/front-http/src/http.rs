//! HTTP itself: routing, and turning a request into an operation's parameters.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams, Request as HttpRequest, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;
use ogive_broker::{Actions, Caller, Cause, FaultKind, Result, Viewer};
use ogive_cluster::Unfit;
use ogive_protocol::Source;
use ogive_remoting::{Reservation, Server, SharedAccount};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::connection::accept;
use crate::operation::{Answer, Operation, Request};
use crate::{Console, assets, guard, metrics, openapi};

/// For the head of a request, and so for an idle connection, then for the memory for its body, and then for the body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a request is in memory on its way: in the pieces that came, in one piece, and as the broker takes it.
const COPIES: usize = 3;
/// How long a receive has to end by itself when the server stops.
const LAST_RECEIVE: Duration = Duration::from_secs(1);
/// Prometheus's default, for a scraper that does not say how long it waits.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a body of parameters, which has room for a function filter.
const MAX_PARAMETER_BYTES: usize = 1 << 20;
/// An object under a longer name is not opened, since each of its members would get a copy of that name.
const MAX_PREFIX_BYTES: usize = 64;
/// The page runs only its own scripts, and those cannot turn text into markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

/// A connection's two ends.
#[derive(Clone, Copy)]
pub struct Ends {
    pub from: Source,
    pub local: SocketAddr,
}

type Shared = State<Arc<Console>>;

impl Console {
    /// Serves the console, the API and the metrics, until `server` stops.
    pub fn serve(self: &Arc<Self>, server: &Server, listener: TcpListener) {
        self.server.get_or_init(|| server.clone());
        let mut router = assets::router().route("/openapi.json", get(describe)).route("/metrics", get(own_metrics));
        for (row, operation) in self.operations.iter().enumerate() {
            let method = MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET);
            router = router.route(operation.path, on(method, move |state, request| operate(state, row, request)));
        }
        let router = router
            .fallback(async || Answer::failure(404, "NoRoute", "no such route: /openapi.json lists them"))
            .method_not_allowed_fallback(async || Answer::failure(405, "NoRoute", "this route takes another method"))
            .layer(from_fn_with_state(self.clone(), protect))
            // A prober may use any name, and learns nothing that a client would not.
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready));
        accept(server, listener, router.with_state(self.clone()));
    }

    /// Serves `/metrics` alone and with no user, as Apache's exporter port does.
    pub fn serve_exporter(self: &Arc<Self>, server: &Server, listener: TcpListener) {
        self.server.get_or_init(|| server.clone());
        let export =
            async |State(console): Shared, headers: HeaderMap| scrape(&console, Viewer::default(), &headers).await;
        let router = Router::new().route("/metrics", get(export));
        accept(&server.clone().with_authentication(false), listener, router.with_state(self.clone()));
    }

    /// Whether clients should be sent here, as `/readyz` says.
    pub fn is_ready(&self) -> bool {
        unready(self).is_none()
    }

    /// Completes when the server stops, and receives must be answered.
    pub(crate) async fn last_calls(&self) {
        match self.server.get() {
            Some(server) => server.last_calls().await,
            None => std::future::pending().await,
        }
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge = (self.0 == 401).then_some([("www-authenticate", r#"Basic realm="Ogive", charset="UTF-8""#)]);
        (status, challenge, [(CONTENT_TYPE, "application/json")], [&self.1[..], b"\n"].concat()).into_response()
    }
}

async fn protect(State(console): Shared, request: HttpRequest, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut response = match guard::admit(&console, &mut parts) {
        Ok(()) => next.run(HttpRequest::from_parts(parts, body)).await,
        Err(refused) => refused.into_response(),
    };
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn ready(State(console): Shared) -> (StatusCode, String) {
    match unready(&console) {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

/// Why clients should not be sent here. Anyone may ask, so it names no folder: the doctor does.
fn unready(console: &Console) -> Option<String> {
    let raft = console.node.raft.as_ref();
    let unfit = raft.and_then(|raft| raft.unfit());
    let reason = match (console.write_fault().map(|fault| fault.kind), unfit) {
        (_, Some(unfit @ (Unfit::Removed | Unfit::Stopping))) => return Some(unfit.to_string()),
        (Some(FaultKind::Failed), _) => "the store has stopped writing, after an error of its disk",
        (Some(FaultKind::Stalled), _) => "the disk has stalled: it does not finish writes",
        // Otherwise a full disk is no reason: only consumers that can still connect empty it.
        (_, Some(Unfit::CannotWrite)) => "the disk is full, and another node leads",
        _ if console.lacks_leader() => "this broker group has no leader",
        _ if raft.is_some_and(|raft| raft.is_restoring()) => "this node has yet to get the log of its restored group",
        _ if console.is_unregistered() => "no name server has accepted this broker",
        _ => return None,
    };
    Some(reason.into())
}

async fn describe(State(console): Shared) -> Answer {
    Answer(200, openapi::document(&console.operations).to_string().into())
}

async fn own_metrics(State(console): Shared, request: HttpRequest) -> Result<Response, Answer> {
    let (mut parts, _) = request.into_parts();
    guard::authorize(&parts, &[guard::Need::Cluster(Actions::GET)], &BTreeMap::new())?;
    let viewer = parts.extensions.remove::<Caller>().map_or_else(Viewer::default, Viewer::from);
    scrape(&console, viewer, &parts.headers).await
}

async fn scrape(console: &Arc<Console>, viewer: Viewer, headers: &HeaderMap) -> Result<Response, Answer> {
    let seconds =
        headers.get("x-prometheus-scrape-timeout-seconds").and_then(|value| value.to_str().ok()?.parse().ok());
    let patience = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(SCRAPE_TIMEOUT);
    let text = metrics::render(console, viewer, patience / 5 * 4).await;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

async fn operate(State(console): Shared, row: usize, request: HttpRequest) -> Result<Answer, Answer> {
    let (mut parts, body) = request.into_parts();
    let found = console.operations.get(row).zip(parts.extensions.get().copied());
    let (operation, Ends { from, local }) = found.ok_or_else(|| Cause::Failed.because("the route has no operation"))?;
    let path =
        RawPathParams::from_request_parts(&mut parts, &()).await.map_err(|error| Cause::Invalid.because(error))?;
    let account: &SharedAccount =
        parts.extensions.get().ok_or_else(|| Cause::Failed.because("the request has no connection"))?;
    let head_bytes = parts.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let (body, _reservation) = read(&console, operation, account, head_bytes, body).await?;

    let mut pairs: Vec<(String, String)> = path.iter().map(|(name, value)| (name.into(), value.into())).collect();
    pairs.extend(form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned());
    match body.trim_ascii() {
        _ if operation.is_raw => {}
        json @ [b'{', ..] => {
            let object = serde_json::from_slice(json);
            flatten("", object.map_err(|error| Cause::Invalid.because(format!("bad JSON: {error}")))?, &mut pairs);
        }
        form => pairs.extend(form_urlencoded::parse(form).into_owned()),
    }
    let mut parameters = BTreeMap::new();
    for (name, value) in pairs {
        if parameters.insert(name.clone(), value).is_some() {
            return Err(Cause::Invalid.because(format!("the parameter {name} is given twice")).into());
        }
    }
    guard::authorize(&parts, &operation.needs, &parameters)?;
    let body = if operation.is_raw { body } else { Default::default() };
    let user = parts.extensions.get::<Caller>().map(|caller| caller.name().to_owned());
    let request = Request {
        operation: operation.name.into(),
        parameters,
        from: from.address(),
        untrusted_proxy: from.untrusted_proxy(),
        local,
        user,
        body,
    };
    if operation.name != "receive" {
        return Ok(console.dispatch(operation, request).await);
    }
    let parameters = request.parameters.clone();
    let answer = receive(&console, account, console.dispatch(operation, request)).await;
    // It may have been held, and must still be allowed.
    let caller = parts.extensions.get().map(|caller| console.node.broker.changed_caller(caller)).transpose()?;
    if let Some(changed) = caller.flatten() {
        parts.extensions.insert(changed);
        guard::authorize(&parts, &operation.needs, &parameters)?;
    }
    Ok(answer)
}

/// Waits for the answer to a receive, which takes the messages that it returns.
async fn receive(console: &Console, account: &SharedAccount, answer: impl Future<Output = Answer>) -> Answer {
    // A receive ends by itself when the server stops, unless it waits at another node.
    let given_up = async {
        console.last_calls().await;
        sleep(LAST_RECEIVE).await;
    };
    tokio::select! {
        answer = account.budget().unless_overdrawn(answer) => answer,
        () = given_up => Answer(200, Bytes::from_static(br#"{"messages":[]}"#)),
    }
}

/// Waits until the request is paid for, and reads its body.
async fn read(
    console: &Console,
    operation: &Operation,
    account: &SharedAccount,
    head_bytes: usize,
    body: Body,
) -> Result<(Bytes, Reservation), Answer> {
    let (limit, name) = match operation.is_raw {
        true => (console.node.broker.settings().max_body_bytes, "maxMessageSize"),
        false => (MAX_PARAMETER_BYTES, "the limit for parameters"),
    };
    // A body in chunks does not say how long it is.
    let claimed_bytes = body.size_hint().upper().and_then(|bytes| usize::try_from(bytes).ok());
    let body_bytes = claimed_bytes.map_or(limit, |bytes| bytes.min(limit));
    let reservation = timeout(READ_TIMEOUT, account.reserve(COPIES * (head_bytes + body_bytes))).await;
    let mut reservation = reservation.map_err(|_| Cause::Busy.because(account.budget().refuse()))?;
    reservation.set_in_transit(body_bytes);
    let body = timeout(READ_TIMEOUT, axum::body::to_bytes(body, limit)).await;
    reservation.set_in_transit(0);
    match body {
        Ok(Ok(body)) if body.len() < body_bytes => {
            let smaller = account.charge(COPIES * (head_bytes + body.len()));
            Ok((body, smaller))
        }
        Ok(Ok(body)) => Ok((body, reservation)),
        Ok(Err(_)) => {
            Err(Answer::failure(413, "TooLarge", &format!("the body is cut short or exceeds {name} ({limit})")))
        }
        Err(_) => Err(Answer::failure(408, "Timeout", "the body did not arrive within a minute")),
    }
}

/// Nested names are joined by dots, and a list's items by commas.
fn flatten(name: &str, value: Value, pairs: &mut Vec<(String, String)>) {
    let text = |value: Value| if let Value::String(text) = value { text } else { value.to_string() };
    match value {
        Value::Null => {}
        Value::Object(members) if name.len() <= MAX_PREFIX_BYTES => members.into_iter().for_each(|(member, value)| {
            flatten(&if name.is_empty() { member } else { format!("{name}.{member}") }, value, pairs);
        }),
        Value::Array(items) => pairs.push((name.into(), items.into_iter().map(text).collect::<Vec<_>>().join(","))),
        value => pairs.push((name.into(), text(value))),
    }
}
