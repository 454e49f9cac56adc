//! The status that every answer carries.

use ogive_broker::Refusal;
use ogive_protocol::Malformed;
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;

use super::wire::Status;

pub(super) type Result<T> = std::result::Result<T, Status>;

/// Only codes that every SDK knows.
#[derive(Clone, Copy)]
pub(super) enum Code {
    Ok = 20000,
    Mixed = 30000,
    BadRequest = 40000,
    BadTopic = 40002,
    BadGroup = 40003,
    BadTag = 40004,
    BadKey = 40005,
    BadMessageGroup = 40006,
    BadProperty = 40007,
    BadTransaction = 40008,
    BadMessageId = 40009,
    BadFilter = 40010,
    BadInvisibleTime = 40011,
    BadDeliveryTime = 40012,
    BadHandle = 40013,
    WrongType = 40014,
    NoClientId = 40017,
    Unauthenticated = 40100,
    Forbidden = 40300,
    NoMessage = 40401,
    NoTopic = 40402,
    NoGroup = 40403,
    BodyTooLarge = 41301,
    BodyEmpty = 41302,
    Throttled = 42900,
    PropertiesTooLarge = 43101,
    Failed = 50001,
    NoReplica = 50002,
    FlushTimeout = 50401,
    ReplicaTimeout = 50402,
}

impl Code {
    pub fn because(self, message: impl ToString) -> Status {
        Status { code: self as i32, message: message.to_string() }
    }
}

/// Returns a status with a formatted message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::grpc::status::Code::$code.because(format!($($message)+)));
        }
    };
}
pub(super) use ensure;

impl Status {
    pub fn ok() -> Option<Self> {
        Some(Code::Ok.because("OK"))
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == code as i32
    }

    /// This, with a more exact code if it only says that the request is bad.
    pub fn or_exactly(self, code: Code) -> Self {
        if self.is(Code::BadRequest) { Self { code: code as i32, ..self } } else { self }
    }

    /// The status of a request with several entries.
    pub fn of_all<'a>(mut entries: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let Some(first) = entries.next() else { return Self::ok() };
        let same = entries.all(|other| other.code == first.code);
        Some(if same { first.clone() } else { Code::Mixed.because("see the entries") })
    }
}

/// A broker's reply, if it says that the request was carried out.
pub(super) fn check(answer: Command) -> Result<Command> {
    let (code, plain) = match answer.header.code {
        reply::SUCCESS => return Ok(answer),
        reply::POP_TIMEOUT => (Code::NoMessage, "no new message"),
        reply::FLUSH_DISK_TIMEOUT => (Code::FlushTimeout, "the message is stored, but the disk has not confirmed it"),
        reply::FLUSH_SLAVE_TIMEOUT => (Code::ReplicaTimeout, "the message is stored, but no slave has confirmed it"),
        reply::SLAVE_NOT_AVAILABLE => (Code::NoReplica, "the message is stored, but no slave is connected"),
        reply::INVALID_PARAMETER | reply::MESSAGE_ILLEGAL | reply::ILLEGAL_OPERATION => (Code::BadRequest, ""),
        reply::BAD_FILTER => (Code::BadFilter, ""),
        reply::NO_MESSAGE => (Code::BadHandle, ""),
        reply::NO_PERMISSION => (Code::Forbidden, ""),
        reply::NO_TOPIC => (Code::NoTopic, ""),
        reply::NO_GROUP => (Code::NoGroup, ""),
        reply::BUSY => (Code::Throttled, ""),
        _ => (Code::Failed, ""),
    };
    Err(code.because(if plain.is_empty() { &answer.header.remark } else { plain }))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        check(crate::remoting::refuse(refusal)).err().unwrap_or_default()
    }
}

/// Of a broker's reply.
impl From<Malformed> for Status {
    fn from(error: Malformed) -> Self {
        Code::Failed.because(error)
    }
}
