//! Why an operation failed: a kind for programs, and a sentence for people.

use serde::{Deserialize, Serialize};

/// The result of an operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each protocol has its own code for each kind, and nodes tell each other a kind by its name.
///
/// After any kind but [`ErrorKind::Failed`], the operation has not been carried out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The request cannot be parsed.
    Malformed,
    /// No request of its kind is served.
    Unsupported,
    /// A name or a number in the request is not allowed.
    Invalid,
    /// The message is too large, or its timer is wrong.
    BadMessage,
    /// The topic's `message.type` does not admit the message.
    WrongMessageType,
    /// The filter does not parse.
    BadFilter,
    /// The feature is switched off.
    Disabled,
    /// A permission forbids it.
    Forbidden,
    /// The topic does not exist.
    NoTopic,
    /// The group does not exist.
    NoGroup,
    /// No heartbeat has named the subscription.
    NoSubscription,
    /// The heartbeat with the newest subscription has not come yet.
    StaleSubscription,
    /// The receipt is of a lease that has ended, or of none.
    StaleReceipt,
    /// It has already happened, or can no longer happen.
    TooLate,
    /// It may work in a moment.
    Busy,
    /// Only the shard's leader can do it, and this node is not the leader.
    NotLeader,
    /// This node cannot write now.
    Unavailable,
    /// The disk, the data or another node failed. A write may have been carried out.
    Failed,
}

/// An operation that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    /// For programs.
    pub kind: ErrorKind,
    /// For people. It names the value and the limit, and no code may depend on it.
    pub text: String,
}

impl ErrorKind {
    /// An error of this kind.
    #[cold]
    pub fn because(self, text: impl ToString) -> Error {
        Error { kind: self, text: text.to_string() }
    }
}

impl Error {
    /// The answer of a node that does not lead. Followers of release e5b42e1 know it only by these exact words.
    pub fn not_leader() -> Self {
        ErrorKind::NotLeader.because("this node is not the master of its broker group")
    }
}

/// Bytes that do not follow their format.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

impl Malformed {
    /// Wraps a sentence that names what is wrong.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}

impl serde::de::Error for Malformed {
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        Self(cause.to_string())
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        ErrorKind::Malformed.because(error)
    }
}

/// Returns an [`Error`] of the named kind unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($text:tt)+) => {
        if !$condition {
            return Err($crate::ErrorKind::$kind.because(format_args!($($text)+)));
        }
    };
}
