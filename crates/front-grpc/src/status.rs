//! The status that every answer carries.

use ogive_model::{Error, ErrorKind};

use crate::proto::{Code, Status, StatusResponse};

pub(crate) type Result<T, E = Status> = std::result::Result<T, E>;

/// Returns a status with a formatted message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::proto::Code::$code.because(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;

impl Code {
    pub(crate) fn because(self, message: impl ToString) -> Status {
        Status { code: self.into(), message: message.to_string() }
    }

    fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Malformed | ErrorKind::Invalid | ErrorKind::BadMessage | ErrorKind::TooLate => Self::BadRequest,
            ErrorKind::WrongMessageType => Self::WrongType,
            ErrorKind::BadFilter => Self::BadFilter,
            ErrorKind::StaleReceipt => Self::BadHandle,
            ErrorKind::Forbidden => Self::Forbidden,
            ErrorKind::NoTopic => Self::NoTopic,
            ErrorKind::NoGroup => Self::NoGroup,
            ErrorKind::Busy => Self::Throttled,
            ErrorKind::Unsupported
            | ErrorKind::Disabled
            | ErrorKind::NoSubscription
            | ErrorKind::StaleSubscription
            | ErrorKind::NotLeader
            | ErrorKind::Unavailable
            | ErrorKind::Failed => Self::Failed,
        }
    }

    /// The status of an error, which has this more exact code if its kind only says that the request is bad.
    pub(crate) fn if_bad_request(self, error: Error) -> Status {
        match Self::of(error.kind) {
            Self::BadRequest => self.because(error),
            _ => error.into(),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self { code: Code::of(error.kind).into(), message: error.text }
    }
}

impl Status {
    pub(crate) fn ok() -> Self {
        Code::Ok.because("OK")
    }

    /// The status of a request with several entries.
    pub(crate) fn of_all<'a>(mut entries: impl Iterator<Item = &'a Self>) -> Self {
        let Some(first) = entries.next() else { return Self::ok() };
        if entries.all(|other| other.code == first.code) {
            first.clone()
        } else {
            Code::Mixed.because("see the entries")
        }
    }
}

impl StatusResponse {
    pub(crate) fn ok() -> Self {
        Self { status: Some(Status::ok()) }
    }
}
