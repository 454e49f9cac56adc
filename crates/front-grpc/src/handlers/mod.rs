//! Which handler takes which call. Handlers are grouped by what they are about.

mod consume;
mod health;
mod leases;
mod lite;
mod produce;
mod route;
mod settings;
mod telemetry;

use std::sync::Arc;

use http::HeaderMap;
use http::request::Parts;
use ogive_node::Protocol;
use ogive_protocol::frame::MAX_FRAME_BYTES;
use ogive_service::meter::{self, Ending, Exchange};
use prost::Message;

use crate::context::{Context, Endpoint};
use crate::http2::{Call, Connection, Failure};
use crate::proto::{self, Code, Status, StatusResponse};
use crate::status::Result;

const MESSAGING_SERVICE: &str = "apache.rocketmq.v2.MessagingService";
const HEALTH_SERVICE: &str = "grpc.health.v1.Health";

/// The code with which a call was answered, or why it was not.
type Outcome = Result<Code, Failure>;

macro_rules! methods {
    ($($service:ident: $($method:ident),*;)*) => {
        /// The methods that are served, by their names on the wire.
        #[derive(Clone, Copy)]
        enum Method {
            $($($method,)*)*
        }

        impl Method {
            fn at(path: &str) -> Option<Self> {
                match path.trim_start_matches('/').split_once('/')? {
                    $($(($service, stringify!($method)) => Some(Self::$method),)*)*
                    _ => None,
                }
            }

            fn name(self) -> &'static str {
                match self {
                    $($(Self::$method => stringify!($method),)*)*
                }
            }
        }
    };
}

methods! {
    MESSAGING_SERVICE: QueryRoute, QueryAssignment;
    MESSAGING_SERVICE: SendMessage, EndTransaction, RecallMessage;
    MESSAGING_SERVICE: ReceiveMessage, AckMessage, ChangeInvisibleDuration, ForwardMessageToDeadLetterQueue;
    MESSAGING_SERVICE: SyncLiteSubscription, Telemetry, Heartbeat, NotifyClientTermination;
    HEALTH_SERVICE: Check, Watch;
}

/// Answers one call. Its future is allocated for every call. Above a kilobyte that is much slower, so the headers and the
/// handlers are boxed apart.
pub(crate) fn carry_out(
    endpoint: &Arc<Endpoint>,
    connection: Arc<Connection>,
    head: Parts,
    mut call: Call,
) -> impl Future<Output = ()> + Send {
    let Parts { uri, headers, .. } = head;
    let headers = Box::new(headers);
    async move {
        let meter = endpoint.service.meter();
        let began = meter.begin();
        let method = Method::at(uri.path());
        let outcome = dispatch(endpoint, &connection, method, headers, &mut call).await;

        if let Some(method) = method {
            meter.end(began, 1, || exchange(method, &outcome));
        }
        if let Err(failure) = &outcome
            && let Some(reason) = failure.unhandled_reason()
        {
            connection.note_unhandled(&endpoint.server, uri.path(), reason, &failure.text);
        }
        call.end(outcome.as_ref().err());
    }
}

/// A call that has failed is counted under gRPC's own status, whose numbers are all below those of the service.
fn exchange(method: Method, outcome: &Outcome) -> Exchange {
    let reply = match outcome {
        Ok(code) => i32::from(*code),
        Err(failure) => i32::from(failure.code),
    };
    Exchange {
        protocol: Protocol::Grpc,
        request: meter::Code::Name(method.name()),
        reply: meter::Code::Number(reply),
        ending: if matches!(outcome, Ok(Code::Ok | Code::NoMessage)) { Ending::Success } else { Ending::Failure },
        is_held: matches!(method, Method::ReceiveMessage | Method::Telemetry | Method::Watch),
    }
}

async fn dispatch(
    endpoint: &Arc<Endpoint>,
    connection: &Arc<Connection>,
    method: Option<Method>,
    headers: Box<HeaderMap>,
    call: &mut Call,
) -> Outcome {
    call.admit()?;
    // Only a method of RocketMQ's own asks who calls it.
    let method = match method {
        None => return Err(Failure::UNKNOWN_METHOD),
        Some(Method::Check) => return Box::pin(health::check(endpoint, call)).await,
        Some(Method::Watch) => return Box::pin(health::watch(endpoint, connection, call)).await,
        Some(method) => method,
    };
    let context = &match Context::identify(endpoint, connection, &headers) {
        Ok(context) => context,
        Err(status) => return refuse(call, status),
    };
    drop(headers);

    match method {
        Method::QueryRoute => unary(call, |request| route::route(context, request)).await,
        Method::QueryAssignment => unary(call, |request| route::assignments(context, request)).await,

        Method::SendMessage => {
            call.limit_bytes = MAX_FRAME_BYTES;
            unary(call, |request| produce::send(context, request)).await
        }
        Method::EndTransaction => unary(call, |request| produce::end_transaction(context, request)).await,
        Method::RecallMessage => unary(call, |request| produce::recall(context, request)).await,

        Method::ReceiveMessage => Box::pin(consume::receive(context, call)).await,
        Method::AckMessage => unary(call, |request| leases::acknowledge(context, request)).await,
        Method::ChangeInvisibleDuration => unary(call, |request| leases::change_invisible_time(context, request)).await,
        Method::ForwardMessageToDeadLetterQueue => unary(call, |request| leases::dead_letter(context, request)).await,
        Method::SyncLiteSubscription => unary(call, |request| lite::subscribe(context, request)).await,

        Method::Telemetry => Box::pin(telemetry::serve(context, call)).await,
        Method::Heartbeat => unary(call, |request| settings::heartbeat(context, request)).await,
        Method::NotifyClientTermination => unary(call, |request| settings::leave(context, request)).await,

        Method::Check | Method::Watch => unreachable!("health is answered above"),
    }
}

/// A call with one request and one response.
async fn unary<R: Message + Default, A: Response, F: Future<Output = Result<A>>>(
    call: &mut Call,
    handler: impl FnOnce(R) -> F,
) -> Outcome {
    let request = call.request().await?;
    match Box::pin(handler(request)).await {
        Ok(response) => answer(call, &response),
        Err(status) => refuse(call, status),
    }
}

/// Every response has its status in field 1, so a refusal looks the same for all.
fn refuse(call: &mut Call, status: Status) -> Outcome {
    answer(call, &StatusResponse { status: Some(status) })
}

fn answer(call: &mut Call, response: &impl Response) -> Outcome {
    call.answer(response)?;
    Ok(response.code())
}

/// The response to a call that returns no stream.
trait Response: Message {
    fn code(&self) -> Code;
}

macro_rules! responses {
    ($($response:ident),*) => {$(
        impl Response for proto::$response {
            fn code(&self) -> Code {
                let Some(status) = &self.status else { unreachable!("every response has a status") };
                status.code()
            }
        }
    )*};
}

responses!(
    StatusResponse,
    RouteResponse,
    AssignmentResponse,
    SendResponse,
    RecallResponse,
    AckResponse,
    ChangeInvisibleResponse
);

#[cfg(test)]
mod tests {
    use super::*;

    fn size_of_future<'a, F>(_: impl Fn(&'a Arc<Endpoint>, Arc<Connection>, Parts, Call) -> F) -> usize {
        size_of::<F>()
    }

    #[test]
    fn the_future_of_a_call_stays_below_a_kilobyte() {
        let bytes = size_of_future(carry_out);
        assert!(bytes < 1024, "it takes {bytes} bytes");
    }
}
