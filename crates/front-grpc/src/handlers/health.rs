//! gRPC's health service, `grpc.health.v1.Health`. Anyone may ask it, as anyone may ask `/readyz`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{MESSAGING_SERVICE, Outcome};
use crate::context::Endpoint;
use crate::http2::{Call, Connection, Failure};
use crate::proto::Code;
use crate::proto::health::{HealthRequest, HealthResponse, State};

/// How often a watch looks at the node.
const POLL_PERIOD: Duration = Duration::from_millis(500);
/// A watch repeats its state after this long. Only a write shows that a watcher has vanished.
const REPEAT_PERIOD: Duration = Duration::from_secs(30);

/// The empty name stands for the whole server.
fn state_of(endpoint: &Endpoint, service: &str) -> State {
    if !["", MESSAGING_SERVICE].contains(&service) {
        State::NoSuchService
    } else if !endpoint.server.is_stopping() && endpoint.service.is_ready() {
        State::Serving
    } else {
        State::NotServing
    }
}

pub(super) async fn check(endpoint: &Endpoint, call: &mut Call) -> Outcome {
    let request: HealthRequest = call.request().await?;
    let state = state_of(endpoint, &request.service);
    if state == State::NoSuchService {
        return Err(Failure::UNKNOWN_SERVICE);
    }
    call.answer(&HealthResponse { state: state.into() })?;
    Ok(Code::Ok)
}

/// Writes the state, and then each change of it.
pub(super) async fn watch(endpoint: &Endpoint, connection: &Connection, call: &mut Call) -> Outcome {
    let request: HealthRequest = call.request().await?;
    let mut written = None;
    let mut repeat_at = Instant::now();
    loop {
        let is_last = connection.closing.is_cancelled();
        let state = state_of(endpoint, &request.service);
        if written != Some(state) || repeat_at <= Instant::now() {
            call.write(&HealthResponse { state: state.into() }).await?;
            written = Some(state);
            repeat_at = Instant::now() + REPEAT_PERIOD;
        }
        if is_last {
            return Err(Failure::STOPPING);
        }
        tokio::select! {
            biased;
            () = call.cut_off() => return Ok(Code::Ok),
            () = connection.closing.cancelled() => {}
            () = sleep(POLL_PERIOD) => {}
        }
    }
}
