//! What can be wrong with a node's place in its cluster, and with the other broker groups.

use ogive_protocol::body::{ClusterInfo, Roster};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::{Kind, Report, roughly, values};
use crate::Console;

const UNREGISTERED: Kind = Kind {
    name: "no-name-server",
    is_error: true,
    cause: "The broker is in touch with no name server, so clients cannot find it.",
    remedy: "Check -n (namesrvAddr), and that the name servers run. The broker's log says why it cannot register.",
};
const FAILED_REGISTRATION: Kind = Kind {
    name: "failed-registration",
    is_error: true,
    cause: "The broker cannot register with the name server {address}: {error}.",
    remedy: "Start that name server, or take it out of -n (namesrvAddr). One with authentication must know the broker's \
             innerClientAuthenticationCredentials.",
};
const DRAINED: Kind = Kind {
    name: "drained-broker",
    is_error: false,
    cause: "The broker group {broker} has been drained for {time}, so producers send it nothing.",
    remedy: "`ogive cluster drain {broker}` shows what it still holds, and with --undo ends the drain.",
};
const MISSING: Kind = Kind {
    name: "missing-broker",
    is_error: true,
    cause: "No node of the broker group {broker} is registered, so nothing that it holds can be read.",
    remedy: "Start it. If it is gone for good, `ogive cluster forget {broker}` removes it.",
};
const NO_MASTER: Kind = Kind {
    name: "no-master",
    is_error: true,
    cause: "The broker group {broker} has no master, so it takes no sends and no changes.",
    remedy: "Start its master or, with automatic failover, a majority of its nodes.",
};

impl Console {
    /// Whether it has name servers, and none of them has accepted it.
    pub(crate) fn is_unregistered(&self) -> bool {
        self.node.registrar.as_ref().is_some_and(|registrar| registrar.is_unregistered())
    }
}

pub async fn examine_registration(console: &Console, report: &mut Report) {
    let broker = &console.node.broker;
    if let Some(since_ms) = broker.drained_since_ms().filter(|_| broker.leads()) {
        let time = roughly(crate::api::age(broker, Some(since_ms)));
        let name = broker.settings().name.clone();
        report.add(&DRAINED, values![broker = name, time]);
    }
    let Some(registrar) = &console.node.registrar else { return };
    let failures = registrar.failures();
    // A node that has left the routes by itself is in touch all the same, and another finding says why it left.
    let is_refused = console.is_unregistered() && !failures.is_empty();
    if is_refused || registrar.ask(&Command::new(request::CLUSTER_INFO)).await.is_none() {
        report.add(&UNREGISTERED, &[]);
    }
    for (address, error) in failures {
        report.add(&FAILED_REGISTRATION, values![address, error]);
    }
}

/// `ogive doctor` finds these by itself, once for all nodes.
pub async fn examine_other_groups(console: &Console, report: &mut Report) {
    let Some(registrar) = &console.node.registrar else { return };
    let Some(info) = console.ask_name_server::<ClusterInfo>(Command::new(request::CLUSTER_INFO)).await else { return };
    let roster = registrar.ask(&Roster::request()).await.and_then(|answer| Roster::decode(&answer.body).ok());
    for (broker, _) in roster.iter().flat_map(Roster::members) {
        if !info.broker_addr_table.contains_key(broker) {
            report.add(&MISSING, values![broker]);
        }
    }
    for (broker, group) in &info.broker_addr_table {
        if !group.broker_addrs.contains_key(&0) {
            report.add(&NO_MASTER, values![broker]);
        }
    }
}
