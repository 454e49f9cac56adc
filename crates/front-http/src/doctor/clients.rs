//! What can be wrong with clients: they send requests that a node or its name servers cannot handle.

use ogive_broker::Resource;
use ogive_protocol::body::{Finding, UnhandledRequest, UnhandledRequests};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::{Kind, Report, roughly, values};
use crate::Console;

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

pub async fn examine(console: &Console, report: &mut Report) {
    for case in console.node.unhandled.recent() {
        add(report, "", case);
    }
    let Some(registrar) = console.node.registrar.as_ref().filter(|_| console.node.broker.leads()) else { return };
    for (address, answer) in registrar.ask_each(&Command::new(request::UNHANDLED_REQUESTS)).await {
        let node = format!("the name server {address}");
        for case in json::from_slice::<UnhandledRequests>(&answer.body).into_iter().flat_map(|list| list.cases) {
            add(report, &node, case);
        }
    }
}

fn add(report: &mut Report, node: &str, case: UnhandledRequest) {
    let UnhandledRequest { client, program, request, is_malformed, error, count, age_ms } = case;
    // The error can quote any topic's or group's name.
    let knows_all = report.viewer.knows(Resource::Topic("*")) && report.viewer.knows(Resource::Group("*"));
    if !knows_all {
        report.hidden += 1;
        return;
    }
    let kind = if is_malformed { &MALFORMED } else { &UNSUPPORTED };
    let finding = kind.finding(values![client, program, request, count, time = roughly(age_ms), error]);
    report.keep(Finding { node: node.into(), ..finding });
}
