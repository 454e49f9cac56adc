//! The fields in which one node tells another whose request it passes on.
//!
//! A node's own fields come last, after any that its client made up.

use std::net::SocketAddr;

use ogive_model::Source;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::signature::Credentials;

use crate::AccessControl;

/// As whom a node signs, with the cluster's secret. No user can have this name.
pub const NODE_USER: &str = "ogive:node";

/// The client's address.
const FORWARDED_FOR: &str = "forwardedFor";
/// The user and the address that the other node must judge the request by.
const FORWARDED_AS: &str = "forwardedAs";
/// Beside it, the address that an untrusted proxy has named. A client that makes one up only narrows its own access.
const CLAIMED_ADDRESS: &str = "claimedAddress";
/// The client id under which the client is in the request's group.
const FORWARDED_MEMBER: &str = "forwardedMember";

/// The shard at which a client has asked for a change to the catalog.
const FORWARDED_AT: &str = "forwardedAt";

fn last_field<'a>(header: &'a Header, wanted: &str) -> Option<&'a str> {
    header.fields.iter().filter(|(name, _)| *name == wanted).last().map(|(_, value)| value)
}

/// With what a node signs the requests in which it [`name_user`]s.
pub fn node_credentials(access: &AccessControl) -> Credentials {
    let password = access.settings().cluster_secret.clone().unwrap_or_default();
    Credentials { user: NODE_USER.into(), password }
}

/// Tells another node whose request this is.
pub fn name_user(request: &mut Command, user: &str, source: Source) {
    let connected_from = source.untrusted_proxy().unwrap_or(source.address().ip());
    request.header.fields.push(FORWARDED_AS, format!("{user} {connected_from}"));
    if source.untrusted_proxy().is_some() {
        request.header.fields.push(CLAIMED_ADDRESS, source.address().to_string());
    }
}

/// The user that [`name_user`] has named, and where that is.
pub fn named_user(header: &Header) -> Option<(&str, Source)> {
    let (name, connected_from) = last_field(header, FORWARDED_AS)?.split_once(' ')?;
    let connected_from = connected_from.parse().ok()?;
    let source = match last_field(header, CLAIMED_ADDRESS).and_then(|address| address.parse().ok()) {
        Some(claimed) => Source::new(claimed, Some(connected_from)),
        None => SocketAddr::new(connected_from, 0).into(),
    };
    Some((name, source))
}

pub(super) fn name_client(request: &mut Command, address: SocketAddr) {
    request.header.fields.push(FORWARDED_FOR, address.to_string());
}

/// The address of the client whose request a node has passed on.
pub fn named_client(header: &Header) -> Option<SocketAddr> {
    last_field(header, FORWARDED_FOR)?.parse().ok()
}

pub(super) fn is_passed_on(header: &Header) -> bool {
    header.fields.get(FORWARDED_FOR).is_some()
}

pub(super) fn name_member(request: &mut Command, client_id: &str) {
    request.header.fields.push(FORWARDED_MEMBER, client_id);
}

pub(super) fn named_member(header: &Header) -> Option<&str> {
    last_field(header, FORWARDED_MEMBER)
}

pub(super) fn name_shard(request: &mut Command, shard: &str) {
    request.header.fields.push(FORWARDED_AT, shard);
}

pub(super) fn named_shard(header: &Header) -> Option<&str> {
    last_field(header, FORWARDED_AT)
}
