//! Which path is answered by what.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Extension, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;
use ogive_node::Protocol;
use ogive_service::Caller;
use ogive_service::meter::{Code, Ending, Exchange};

use super::connection::Client;
use super::parameters::{BodyLimit, Parameters, read_body};
use super::{HttpFront, assets, guard, openapi};
use crate::api::{ApiRequest, BodyKind, Reply, Route};
use crate::metrics;

/// Prometheus's default, for a scraper that does not say how long it waits.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
/// The page runs only its own scripts, and those cannot turn text into markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

type Front = State<Arc<HttpFront>>;

/// The router of `httpPort`.
#[expect(clippy::expect_used, reason = "the table names only the usual methods")]
pub fn for_clients(front: &Arc<HttpFront>) -> Router {
    let mut router = assets::router().route("/openapi.json", get(describe)).route("/metrics", get(scrape_as_user));
    for route in front.api.routes() {
        let method = MethodFilter::try_from(route.method.clone()).expect("the router knows the method");
        let own_route = route.clone();
        let handler = move |front, client, caller, request| serve_route(front, own_route, client, caller, request);
        router = router.route(route.path, on(method, handler));
    }

    let no_route = async || Reply::failure(StatusCode::NOT_FOUND, "NoRoute", "no such route: /openapi.json lists them");
    let no_method =
        async || Reply::failure(StatusCode::METHOD_NOT_ALLOWED, "NoRoute", "this route takes another method");
    router
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(from_fn_with_state(front.clone(), protect))
        // A prober may use any name, and learns nothing that a client would not.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(front.clone())
}

/// The router of `metricsPromExporterPort`.
pub fn for_exporter(front: &Arc<HttpFront>) -> Router {
    Router::new().route("/metrics", get(scrape_as_anyone)).with_state(front.clone())
}

/// Lets a request pass only with its [`Caller`] among its extensions, and tells browsers how little the answer may do.
async fn protect(State(front): Front, Extension(client): Extension<Client>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let mut response = match guard::admit(&front, &head, client.source) {
        Ok(caller) => {
            head.extensions.insert(caller);
            next.run(Request::from_parts(head, body)).await
        }
        Err(refusal) => refusal.into_response(),
    };

    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn readiness(State(front): Front) -> (StatusCode, String) {
    match front.service.readiness() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn describe(State(front): Front) -> Reply {
    Reply::ok(&openapi::document(front.api.routes(), front.service.cluster().is_some()))
}

async fn scrape_as_user(State(front): Front, Extension(caller): Extension<Caller>, headers: HeaderMap) -> Response {
    scrape(&front, &caller, &headers).await
}

async fn scrape_as_anyone(State(front): Front, Extension(client): Extension<Client>, headers: HeaderMap) -> Response {
    scrape(&front, &Caller::unchecked(client.source), &headers).await
}

async fn scrape(front: &HttpFront, caller: &Caller, headers: &HeaderMap) -> Response {
    // The last fifth of the scraper's time is left for a page that says what is missing.
    let patience = scraper_timeout(headers).unwrap_or(SCRAPE_TIMEOUT) / 5 * 4;
    let page = match front.service.cluster_of_catalog() {
        Some(cluster) => {
            let open = |replica| front.api.session_of(replica);
            metrics::joined::scrape(&front.service, cluster, open, caller, &front.server, patience).await
        }
        None => metrics::scrape(&front.api.session_of(front.service.clone()), caller, &front.server, patience).await,
    };
    match page {
        Ok(page) => ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page).into_response(),
        Err(error) => Reply::from(error).into_response(),
    }
}

fn scraper_timeout(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get("x-prometheus-scrape-timeout-seconds")?.to_str().ok()?;
    Duration::try_from_secs_f64(seconds.parse().ok()?).ok()
}

async fn serve_route(
    State(front): Front,
    route: Arc<Route>,
    Extension(client): Extension<Client>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Reply {
    let meter = front.service.meter();
    let began = meter.begin();
    let (Ok(reply) | Err(reply)) = read_and_answer(&front, &route, &client, caller, request).await;
    meter.end(began, 1, || Exchange {
        protocol: Protocol::Http,
        request: Code::Name(route.name),
        reply: Code::Number(reply.status.as_u16().into()),
        ending: if reply.status.is_success() { Ending::Success } else { Ending::Failure },
        is_held: route.is_held,
    });
    reply
}

async fn read_and_answer(
    front: &HttpFront,
    route: &Route,
    client: &Client,
    caller: Caller,
    request: Request,
) -> Result<Reply, Reply> {
    let (mut head, body) = request.into_parts();
    let limit = match route.body {
        BodyKind::Parameters => BodyLimit::OF_PARAMETERS,
        BodyKind::Message => {
            BodyLimit { bytes: front.service.node().settings().max_body_bytes, name: "maxMessageSize" }
        }
    };
    let (mut body, _reservation) = read_body(&head, body, limit, &client.account).await?;

    let mut parameters = Parameters::of_target(&mut head).await?;
    if route.body == BodyKind::Parameters {
        parameters.add_body(&body)?;
        body = Bytes::new();
    }

    let request = ApiRequest {
        route: route.name.into(),
        parameters: parameters.0,
        from: client.source.address(),
        untrusted_proxy: client.source.untrusted_proxy(),
        local: client.local,
        user: Some(caller.name().into()),
        wants_whole_list: false,
        body,
    };
    let reply = front.api.answer(route, caller, request);
    if route.is_held {
        // A receive takes the messages that it returns, so it cannot be refused afterwards for want of memory.
        return Ok(client.account.budget().unless_overdrawn(reply).await);
    }
    Ok(reply.await)
}
