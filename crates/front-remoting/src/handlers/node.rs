//! An operator's requests to the node as a whole: its configuration, its cleaning and its drain.

use bytes::Bytes;
use ogive_model::Result;
use ogive_protocol::body::{GroupBacklog, Holdings};
use ogive_protocol::frame::Command;
use ogive_service::operations::{ChangeConfiguration, DeleteExpired, GetConfiguration, GetHoldings, SetDrained};

use crate::request::Request;

pub(super) fn configuration(request: &mut Request<'_>) -> Result<()> {
    request.call(GetConfiguration, |lines| Command::success().field("version", "{}").body(lines))
}

pub(super) fn change_configuration(request: &mut Request<'_>) -> Result<()> {
    request.command(ChangeConfiguration { lines: Bytes::copy_from_slice(request.body) })
}

/// An index is deleted with its segment and a queue with its topic, so all three of Apache's cleanings come to this.
pub(super) fn clean(request: &mut Request<'_>) -> Result<()> {
    request.command(DeleteExpired)
}

pub(super) fn set_drained(request: &mut Request<'_>) -> Result<()> {
    request.command(SetDrained { is_drained: request.required("drained")? })
}

pub(super) fn holdings(request: &mut Request<'_>) -> Result<()> {
    request.call(GetHoldings, |held| {
        let groups = held.groups.into_iter().map(|(group, backlog)| GroupBacklog { group, backlog });
        Command::success().json(&Holdings {
            drained_for_ms: held.drained_for_ms,
            backlog: held.backlog,
            leases: held.leases,
            timers: held.timers,
            transactions: held.transactions,
            dead_letters: held.dead_letters,
            unread: held.unread,
            recent_sends: held.recent_sends,
            groups: groups.collect(),
        })
    })
}
