//! One request to a name server, and how it can fail.

use std::io;
use std::time::Duration;

use ogive_model::Malformed;
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;
use ogive_remoting::{CallError, Peer};

/// How long a name server has to take a connection, or to answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

/// Why an exchange with a name server failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum NameServerError {
    #[error(transparent)]
    Unreachable(#[from] io::Error),
    #[error(transparent)]
    NoReply(#[from] CallError),
    #[error("it closed the connection")]
    Closed,
    #[error("it answered {code}: {}", remark.escape_debug())]
    Refused { code: i32, remark: String },
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

/// A name server's reply, if it is a success.
pub(super) async fn call(name_server: &Peer, request: &Command) -> Result<Command, NameServerError> {
    let answer = name_server.call(request, TIMEOUT).await?;
    match answer.header.code {
        reply::SUCCESS => Ok(answer),
        code => Err(NameServerError::Refused { code, remark: answer.header.remark }),
    }
}

/// The same for something that may not exist, which the name server says with the code `absent`.
pub(super) async fn look_up(
    name_server: &Peer,
    request: &Command,
    absent: i32,
) -> Result<Option<Command>, NameServerError> {
    match call(name_server, request).await {
        Ok(answer) => Ok(Some(answer)),
        Err(NameServerError::Refused { code, .. }) if code == absent => Ok(None),
        Err(error) => Err(error),
    }
}
