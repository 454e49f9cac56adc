//! The changes that a slave passes on to its master. See [`crate::Runs::CatalogOrMaster`].

use std::fmt::Display;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Result};
use ogive_protocol::frame::Command;
use ogive_protocol::signature;

use super::{Frame, vouch};
use crate::{Caller, Replication, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond the master's own waits for its disk and its name servers.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether this node is a slave, and the request came from a tool. None is passed on twice.
pub(super) fn takes(service: &Service, frame: Frame<'_>) -> bool {
    let is_slave = matches!(service.parts.replication, Replication::Slave { .. });
    is_slave && frame.received_header().is_some_and(|header| !vouch::is_passed_on(header))
}

/// Has the master carry a request out for `caller`, whom it judges by its own rules.
pub(super) async fn pass_on(service: &Service, caller: &Caller, request: Command) -> Result<Command> {
    let address = master_address(service).await.ok_or_else(|| not_passed_on("no name server knows its master"))?;
    let mut request = without_signature(request);
    vouch::name_client(&mut request, caller.source().address());
    vouch::name_user(&mut request, caller.name(), caller.source());

    // It signs even without access control, or a master that has its address on a white list would let anything pass.
    let dialer = service.dialer().clone().signing(vouch::node_credentials(service.access()));
    let connected = dialer.connect(&address, CONNECT_TIMEOUT, |_| ()).await;
    let master = connected.map_err(|error| not_passed_on(format_args!("its master at {address}: {error}")))?;
    let reply = master.call(&request, CALL_TIMEOUT).await;
    master.close();
    reply.map_err(|error| {
        ErrorKind::Failed.because(format!("the master at {address} may not have carried it out: {error}"))
    })
}

async fn master_address(service: &Service) -> Option<String> {
    service.parts.registrar.as_ref()?.master_of(service.shard_name()).await
}

fn without_signature(request: Command) -> Command {
    let mut unsigned = Command::new(request.header.code).body(request.body);
    for (name, value) in request.header.fields.iter() {
        if name != signature::USER && name != signature::SIGNATURE {
            unsigned.header.fields.push(name, value);
        }
    }
    unsigned
}

fn not_passed_on(reason: impl Display) -> Error {
    ErrorKind::Unavailable.because(format!("{}, and cannot pass the request on: {reason}", Error::not_leader()))
}
