//! Why a request was not carried out: a cause for programs and a sentence for people.

/// What kind of thing is wrong. Each protocol has its own code for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The request cannot be parsed.
    Malformed,
    /// No request of its kind is served.
    Unsupported,
    /// A name or a number in the request is not allowed.
    Invalid,
    /// The message is too large, or its timer is wrong.
    BadMessage,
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
    Stale,
    /// It has already happened, or can no longer happen.
    TooLate,
    /// Not carried out. It may work in a moment.
    Busy,
    /// Not carried out. This broker cannot write now.
    Unavailable,
    /// The disk or the data failed. A write may have been carried out.
    Failed,
}

/// A request that was not carried out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    /// For programs.
    pub cause: Cause,
    /// For people: names the value and the limit.
    pub text: String,
}

impl Cause {
    /// A refusal of this kind.
    #[cold]
    pub fn because(self, text: impl ToString) -> Refusal {
        Refusal { cause: self, text: text.to_string() }
    }
}

impl From<ogive_store::Error> for Refusal {
    fn from(error: ogive_store::Error) -> Self {
        Cause::Failed.because(error)
    }
}

impl From<ogive_protocol::Malformed> for Refusal {
    fn from(error: ogive_protocol::Malformed) -> Self {
        Cause::Malformed.because(error)
    }
}

impl From<ogive_protocol::name::BadName> for Refusal {
    fn from(error: ogive_protocol::name::BadName) -> Self {
        Cause::Invalid.because(error)
    }
}

/// Returns a refusal unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $cause:ident, $($text:tt)+) => {
        if !$condition {
            return Err($crate::Cause::$cause.because(format_args!($($text)+)));
        }
    };
}
pub(crate) use ensure;
