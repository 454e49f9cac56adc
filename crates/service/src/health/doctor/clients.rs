//! What can be wrong with clients: they send requests that a node or its name servers cannot handle.

use std::time::Duration;

use ogive_model::finding::{Finding, Kind, roughly};
use ogive_model::values;
use ogive_protocol::body::UnhandledRequest;

use super::report::Report;
use crate::Service;

const MALFORMED: Kind = Kind {
    name: "malformed-request",
    is_error: false,
    cause: "The client at {client} ({program}) sends what cannot be parsed: {request}, {count} in all, last {time} \
            ago. The error was: {error}.",
    remedy: "Such a client may fail without a word. See that it uses the port of its protocol. If it works with Apache \
             RocketMQ, this is a fault of Ogive's: report it with this finding.",
};
const UNSUPPORTED: Kind = Kind {
    name: "unsupported-request",
    is_error: false,
    cause: "The client at {client} ({program}) asks for what is not supported: {request}, {count} in all, last {time} \
            ago. It was told: {error}.",
    remedy: "See that it does not take a broker's address for a name server's, or the reverse. The manual's page on \
             compatibility lists what is missing, and what to use instead.",
};

pub(super) async fn examine(service: &Service, report: &mut Report) {
    for case in service.unhandled().recent() {
        report.keep(finding(case));
    }

    if let Some(registrar) = &service.parts.registrar
        && service.leads()
    {
        for (address, cases) in registrar.unhandled_requests().await {
            for case in cases {
                report.keep(Finding { node: format!("the name server {address}"), ..finding(case) });
            }
        }
    }
}

fn finding(case: UnhandledRequest) -> Finding {
    let UnhandledRequest { client, program, request, is_malformed, error, count, age_ms } = case;
    let kind = if is_malformed { &MALFORMED } else { &UNSUPPORTED };
    kind.finding(values![client, program, request, count, time = roughly(Duration::from_millis(age_ms)), error])
}
