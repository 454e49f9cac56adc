//! Errors, sorted by what the caller can do next.

use std::fmt;
use std::sync::Arc;

use ogive_model::Malformed;
use ogive_protocol::code::reply;
use ogive_remoting::CallError;

use crate::Message;

/// The cause of [`Error::Unreachable`] for a shard that has only slaves.
const NO_MASTER: &str = "the name server knows no master for it";
/// The cause of [`Error::Unreachable`] for a shard that has no registered node.
const NO_NODE: &str = "the name server knows no master for it, nor any other node";

/// The result of anything but a send.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call itself is wrong. Repeating it will not help.
    #[error("{0}")]
    Invalid(String),
    /// No broker has a topic of this name.
    #[error("topic {0} does not exist")]
    NoTopic(String),
    /// No broker has a consumer group of this name.
    #[error("group {0} does not exist")]
    NoGroup(String),
    /// The topic's brokers are there, but none takes writes to it.
    #[error("topic {0} is read-only")]
    ReadOnly(String),
    /// The broker, queue or timer that was named does not exist.
    #[error("{0}")]
    NotFound(String),
    /// Not sent, so safe to repeat.
    #[error("cannot reach {server}: {cause}")]
    Unreachable {
        /// Its address, or its name if it has none.
        server: String,
        /// What went wrong.
        cause: String,
    },
    /// Sent, and perhaps carried out.
    #[error("no answer from {server}: {cause}")]
    Unanswered {
        /// Its address.
        server: String,
        /// What went wrong.
        cause: String,
    },
    /// The server answered no.
    #[error("{server} refused: {reason} (code {code})")]
    Refused {
        /// Its address.
        server: String,
        /// RocketMQ's response code.
        code: i32,
        /// The server's words.
        reason: String,
    },
    /// The server has no such request.
    #[error("{server} does not support this request")]
    Unsupported {
        /// Its address.
        server: String,
    },
    /// A call that manages the cluster did not reach all of it.
    #[error("{}", describe_partial(missing, reached))]
    Partial {
        /// The broker groups or name servers that it left out, each with the reason.
        missing: Vec<Missing>,
        /// Those on which it was carried out. There are none if it was not begun.
        reached: Vec<String>,
    },
    /// A broker stopped looking at one of its limits.
    #[error("{0}")]
    CutShort(String),
    /// The server's answer breaks the protocol.
    #[error("cannot read the server's answer: {0}")]
    Malformed(String),
    /// A local file or thread failed.
    #[error("{what}: {cause}")]
    Local {
        /// What was being done.
        what: String,
        /// What the system said.
        cause: Arc<std::io::Error>,
    },
}

/// A case within one of the variants of [`Error`], for which a person has a remedy of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorDetail {
    /// Within [`Error::Unreachable`]: the name servers know no master of the broker group.
    NoMaster,
    /// Within [`Error::Unanswered`]: the connection closed before the reply came.
    ConnectionLost,
    /// Within [`Error::Refused`]: the server wants a user's name and password, or other ones.
    BadCredentials,
}

/// A broker group or a name server that an answer or a change leaves out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Missing {
    /// The group's name, or the name server's address.
    pub name: String,
    /// Why. After [`Error::Unanswered`], a change may have been made there all the same.
    pub cause: Error,
    /// Whether it is a name server, and not a broker group.
    pub is_name_server: bool,
}

impl Missing {
    pub(crate) fn shard(name: impl Into<String>, cause: Error) -> Self {
        Self { name: name.into(), cause, is_name_server: false }
    }

    pub(crate) fn name_server(address: &str, cause: Error) -> Self {
        Self { name: address.into(), cause, is_name_server: true }
    }

    pub(crate) fn is_away(&self) -> bool {
        self.cause.is_server_away()
    }
}

fn describe_partial(missing: &[Missing], reached: &[String]) -> String {
    let missing: Vec<_> = missing.iter().map(|one| format!("{} is missing: {}", one.name, one.cause)).collect();
    let missing = missing.join("; ");
    if reached.is_empty() { missing } else { format!("only {} answered; {missing}", reached.join(", ")) }
}

/// Whether a refusal for lack of permission is about who the caller is, and not about what it may do.
///
/// Only the server's words tell these apart. Apache's brokers and Ogive's give both the same code, and Ogive's give
/// both the same kind. This is the one place where the client depends on a server's text.
fn is_about_credentials(reason: &str) -> bool {
    reason.contains("password")
}

impl Error {
    /// Whether the same call may succeed later, or on another broker.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Partial { missing, .. } => missing.iter().all(|one| one.cause.is_transient()),
            Self::Unreachable { .. } | Self::Unanswered { .. } | Self::ReadOnly(_) => true,
            Self::Refused { code, .. } => matches!(*code, reply::ERROR | reply::BUSY | reply::UNAVAILABLE),
            _ => false,
        }
    }

    /// Tells some cases apart that share a variant, so that no caller has to search an error's text.
    pub fn detail(&self) -> Option<ErrorDetail> {
        // A further field would break the programs that match on these variants. So a cause is compared with the very
        // value from which it is made, and rewording that changes nothing here.
        match self {
            Self::Unreachable { cause, .. } if cause == NO_MASTER || cause == NO_NODE => Some(ErrorDetail::NoMaster),
            Self::Unanswered { cause, .. } if *cause == CallError::Lost.to_string() => {
                Some(ErrorDetail::ConnectionLost)
            }
            Self::Refused { code: reply::NO_PERMISSION, reason, .. } if is_about_credentials(reason) => {
                Some(ErrorDetail::BadCredentials)
            }
            _ => None,
        }
    }

    /// The code of a refusal.
    pub(crate) fn code(&self) -> Option<i32> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the server gave no answer at all.
    pub(crate) fn is_server_away(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Unanswered { .. })
    }

    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn no_topic(topic: &str) -> Self {
        Self::NoTopic(topic.into())
    }

    pub(crate) fn unreachable(server: &str, cause: impl ToString) -> Self {
        Self::Unreachable { server: server.into(), cause: cause.to_string() }
    }

    pub(crate) fn unanswered(server: &str, cause: impl ToString) -> Self {
        Self::Unanswered { server: server.into(), cause: cause.to_string() }
    }

    pub(crate) fn no_master(shard: &str) -> Self {
        Self::unreachable(shard, NO_MASTER)
    }

    pub(crate) fn no_node(shard: &str) -> Self {
        Self::unreachable(shard, NO_NODE)
    }

    /// One of a consumer's tasks has panicked, or its runtime has ended.
    pub(crate) fn consumer_failed(cause: tokio::task::JoinError) -> Self {
        Self::local("the consumer failed", cause.into())
    }

    pub(crate) fn local(what: impl Into<String>, cause: std::io::Error) -> Self {
        Self::Local { what: what.into(), cause: Arc::new(cause) }
    }
}

impl From<Malformed> for Error {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause.to_string())
    }
}

/// Turns the refusals with these codes into `None`.
pub(crate) fn absent_on<T>(codes: &[i32], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code().is_some_and(|code| codes.contains(&code)) => Ok(None),
        result => result.map(Some),
    }
}

/// A send that failed, with the message or the batch that it carried.
pub struct SendError<T = Message>(Box<FailedSend<T>>);

/// It is boxed, so that the result of a send stays small.
struct FailedSend<T> {
    message: T,
    cause: Error,
    may_be_stored: bool,
}

impl<T> SendError<T> {
    pub(crate) fn new(message: T, cause: Error, may_be_stored: bool) -> Self {
        Self(Box::new(FailedSend { message, cause, may_be_stored }))
    }

    pub(crate) fn not_stored(message: T, cause: Error) -> Self {
        Self(Box::new(FailedSend { message, cause, may_be_stored: false }))
    }

    /// The same failure, with something else to hand back.
    pub(crate) fn map_message<U>(self, map: impl FnOnce(T) -> U) -> SendError<U> {
        let FailedSend { message, cause, may_be_stored } = *self.0;
        SendError::new(map(message), cause, may_be_stored)
    }

    /// Why the last attempt failed.
    pub fn cause(&self) -> &Error {
        &self.0.cause
    }

    /// Whether any attempt may have stored it, so that sending it again may duplicate it.
    pub fn may_be_stored(&self) -> bool {
        self.0.may_be_stored
    }

    /// What was sent, uncompressed. It keeps its id, by which a duplicate can be told if it is sent again.
    pub fn into_message(self) -> T {
        self.0.message
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.may_be_stored() { "perhaps stored" } else { "not stored" };
        write!(f, "{outcome}: {}", self.cause())
    }
}

/// Leaves the message out, which may be large or secret.
impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").field("cause", self.cause()).field("may_be_stored", &self.may_be_stored()).finish()
    }
}

impl<T> std::error::Error for SendError<T> {}

impl<T> From<SendError<T>> for Error {
    fn from(error: SendError<T>) -> Self {
        error.0.cause
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::routing::call_failure;

    #[test]
    fn a_detail_tells_the_cases_of_one_variant_apart() {
        assert_eq!(Error::no_master("a").detail(), Some(ErrorDetail::NoMaster));
        assert_eq!(Error::no_node("a").detail(), Some(ErrorDetail::NoMaster));
        assert_eq!(call_failure("a", CallError::Closed).detail(), None);

        assert_eq!(call_failure("a", CallError::Lost).detail(), Some(ErrorDetail::ConnectionLost));
        assert_eq!(call_failure("a", CallError::Timeout(Duration::ZERO)).detail(), None);

        let refused = |code, reason: &str| Error::Refused { server: "a".into(), code, reason: reason.into() }.detail();
        let wrong = "user \"u\" does not exist, or has another password";
        assert_eq!(refused(reply::NO_PERMISSION, wrong), Some(ErrorDetail::BadCredentials));
        assert_eq!(refused(reply::NO_PERMISSION, "user u may not send to orders"), None);
        assert_eq!(refused(reply::INVALID_PARAMETER, "user u needs a password"), None);
    }
}
