//! What can be wrong with a node's place in its cluster, and with the other shards.

use std::time::Duration;

use ogive_model::finding::{Kind, roughly};
use ogive_model::values;

use super::report::Report;
use crate::Service;

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

const UNREACHABLE: Kind = Kind {
    name: "unreachable-address",
    is_error: true,
    cause: "Clients are told to connect to {address}, which the broker itself cannot reach: {error}.",
    remedy: "Set --advertise (brokerIP1) to the host and port by which clients reach this broker. If that is a \
             forwarded port which answers only from outside, `ogive doctor` on a client's machine settles it.",
};
const LOOPBACK: Kind = Kind {
    name: "loopback-address",
    is_error: false,
    cause: "The broker listens on {listen}, but tells clients to connect to {address}, which works only on its own machine.",
    remedy: "Set --advertise (brokerIP1) to the address by which other machines reach it.",
};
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

pub(super) async fn examine_address(service: &Service, report: &mut Report) {
    let address = service.advertised();
    let bound = service.parts.bound;
    if let Err(error) = service.dialer().without_tls().dial(&address, DIAL_TIMEOUT).await {
        report.add(&UNREACHABLE, values![address, error]);
    } else if service.address().ip.is_some_and(|ip| ip.is_loopback()) && !bound.ip().is_loopback() {
        report.add(&LOOPBACK, values![address, listen = bound]);
    }
}

pub(super) async fn examine_registration(service: &Service, report: &mut Report) {
    if let Some(since_ms) = service.shard().topics().drained_since_ms()
        && service.leads()
    {
        report.add(&DRAINED, values![broker = service.shard_name(), time = roughly(service.age_of(since_ms))]);
    }

    let Some(registrar) = &service.parts.registrar else { return };
    let failures = registrar.failures();
    // A node that has left the routes by itself is in touch all the same, and another finding says why it left.
    let is_refused = registrar.is_unregistered() && !failures.is_empty();
    if is_refused || registrar.shards().await.is_none() {
        report.add(&UNREGISTERED, &[]);
    }
    for failure in failures {
        report.add(&FAILED_REGISTRATION, values![address = failure.address, error = failure.reason]);
    }
}

pub(super) async fn examine_other_shards(service: &Service, report: &mut Report) {
    let Some(registrar) = &service.parts.registrar else { return };
    let Some(registered) = registrar.shards().await else { return };

    // Apache's name servers keep no roster.
    for expected in registrar.roster().await.unwrap_or_default() {
        if registered.iter().all(|nodes| nodes.shard != expected) {
            report.add(&MISSING, values![broker = expected]);
        }
    }
    for nodes in &registered {
        if nodes.master().is_none() {
            report.add(&NO_MASTER, values![broker = nodes.shard]);
        }
    }
}
