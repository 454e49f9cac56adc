//! Changes that a slave passes on to its master.
//!
//! Each of Apache's nodes keeps its own users and topics. So Apache's tools send these changes to the slaves too, in any
//! order, and stop at the first refusal.

use std::time::Duration;

use ogive_broker::{Cause, NOT_LEADING, Refusal};
use ogive_protocol::body::ClusterInfo;
use ogive_protocol::code::request::*;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::{Source, json, signature};

use super::forward::FORWARDED_FOR;
use super::{Answer, Context, access};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond the master's own waits for its disk and its name servers.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether this node is a slave, and the request is one to pass on. None is passed on twice.
pub(super) fn takes(context: &Context, header: &Header) -> bool {
    matches!(header.code, CREATE_USER..=DELETE_USER | CREATE_ACL..=DELETE_ACL | DELETE_TOPIC)
        && context.gateway.raft.get().is_none()
        && !context.broker.leads()
        && header.fields.get(FORWARDED_FOR).is_none()
}

/// Has the master carry a request out for `user` at `source`, whom it judges by its own rules.
pub(super) async fn pass_on(context: &Context, request: &Command, user: &str, source: Source) -> Answer {
    let address = master_address(context).await.ok_or_else(|| not_carried_out("no name server knows its master"))?;
    let fields =
        request.header.fields.iter().filter(|(name, _)| ![signature::USER, signature::SIGNATURE].contains(name));
    let unsigned = fields.fold(Command::new(request.header.code), |copy, (name, value)| copy.field(name, value));
    let mut passed = unsigned.body(request.body.clone()).field(FORWARDED_FOR, source.address().to_string());
    access::vouch(&mut passed, user, source);

    // It signs even without access control, or a master that has its address on a white list would let anything pass.
    let dialer = context.gateway.dialer.clone().signing(access::node_credentials(&context.broker));
    let connected = dialer.connect(&address, CONNECT_TIMEOUT, |_| ()).await;
    let master = connected.map_err(|error| not_carried_out(format_args!("its master at {address}: {error}")))?;
    let answer = master.call(&passed, CALL_TIMEOUT).await;
    master.close();
    let unknown =
        |error| Cause::Failed.because(format!("the master at {address} may not have carried it out: {error}"));
    answer.map_err(unknown)
}

async fn master_address(context: &Context) -> Option<String> {
    let answer = context.gateway.registrar.get()?.ask(&Command::new(CLUSTER_INFO)).await?;
    let mut groups = json::from_slice::<ClusterInfo>(&answer.body).ok()?.broker_addr_table;
    groups.remove(&context.broker.settings().name)?.broker_addrs.remove(&0)
}

fn not_carried_out(why: impl std::fmt::Display) -> Refusal {
    Cause::Unavailable.because(format!("{NOT_LEADING}, and cannot pass the request on: {why}"))
}
