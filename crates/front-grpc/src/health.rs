//! gRPC's health service, `grpc.health.v1.Health`. Anyone may ask it, as anyone may ask `/readyz`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::call::{Call, Failure, frame};
use super::connection::Connection;
use super::wire::{Health, HealthRequest};

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;
const SERVICE_UNKNOWN: i32 = 3;
/// How often a watch looks at the node.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// A watch repeats its status after this long. Only a write shows that a watcher has vanished.
const REPEAT: Duration = Duration::from_secs(30);

/// The empty name stands for the whole server.
fn status(connection: &Connection, service: &str) -> i32 {
    let gateway = &connection.endpoint.gateway;
    if !["", super::SERVICE].contains(&service) {
        SERVICE_UNKNOWN
    } else if !gateway.server.is_stopping() && gateway.is_ready.get().is_some_and(|is_ready| is_ready()) {
        SERVING
    } else {
        NOT_SERVING
    }
}

pub(super) async fn check(connection: &Connection, call: &mut Call) -> Result<(), Failure> {
    let request: HealthRequest = call.request().await?;
    match status(connection, &request.service) {
        SERVICE_UNKNOWN => Err(Failure::UNKNOWN_SERVICE),
        status => call.answer(&Health { status }).await,
    }
}

/// Writes the status, and then each change of it.
pub(super) async fn watch(connection: &Connection, call: &mut Call) -> Result<(), Failure> {
    let request: HealthRequest = call.request().await?;
    let mut written = None;
    let mut repeat_at = Instant::now();
    loop {
        let is_last = connection.closing.is_cancelled();
        let status = status(connection, &request.service);
        if written != Some(status) || repeat_at <= Instant::now() {
            let mut frames = Vec::new();
            frame(&Health { status }, &mut frames);
            call.write(frames).await?;
            written = Some(status);
            repeat_at = Instant::now() + REPEAT;
        }
        if is_last {
            return Err(Failure::STOPPING);
        }
        tokio::select! {
            () = call.cut_off() => return Ok(()),
            () = connection.closing.cancelled() => {}
            () = sleep(LOOK_AGAIN) => {}
        }
    }
}
