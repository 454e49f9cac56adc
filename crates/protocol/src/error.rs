//! Between the model's errors and the replies that carry them.
//!
//! Several kinds share a code, so a reply also names its kind in a field. Clients ignore that field, and nodes read it.

use ogive_model::{Error, ErrorKind};
use serde::Deserialize;
use serde::de::value::StrDeserializer;

use crate::Malformed;
use crate::code::reply;
use crate::frame::{Command, Header, ReplyTo};

/// The field of a reply that names its [`ErrorKind`].
pub const KIND_FIELD: &str = "errorKind";

/// The code under which clients know errors of this kind.
pub fn code_of(kind: ErrorKind) -> i32 {
    match kind {
        ErrorKind::Malformed | ErrorKind::Invalid => reply::INVALID_PARAMETER,
        ErrorKind::Unsupported => reply::NOT_SUPPORTED,
        ErrorKind::BadMessage | ErrorKind::WrongMessageType => reply::MESSAGE_ILLEGAL,
        ErrorKind::BadFilter => reply::BAD_FILTER,
        ErrorKind::Forbidden => reply::NO_PERMISSION,
        ErrorKind::NoTopic => reply::NO_TOPIC,
        ErrorKind::NoGroup => reply::NO_GROUP,
        ErrorKind::NoSubscription => reply::NO_SUBSCRIPTION,
        ErrorKind::StaleSubscription => reply::STALE_SUBSCRIPTION,
        ErrorKind::StaleReceipt => reply::NO_MESSAGE,
        ErrorKind::TooLate => reply::ILLEGAL_OPERATION,
        ErrorKind::Busy => reply::BUSY,
        ErrorKind::NotLeader | ErrorKind::Unavailable => reply::UNAVAILABLE,
        ErrorKind::Disabled | ErrorKind::Failed => reply::ERROR,
    }
}

/// The reply that tells of `error`.
pub fn to_reply(error: Error) -> Command {
    Command::new(code_of(error.kind)).remark(error.text).field(KIND_FIELD, name_of(error.kind))
}

/// Appends the same reply to `out`, without making a [`Command`].
pub fn encode_reply(error: &Error, to: ReplyTo, out: &mut Vec<u8>) {
    to.encode(out, code_of(error.kind), &error.text).field(KIND_FIELD, name_of(error.kind)).finish(&[]);
}

/// The error in a reply that its caller did not expect. A code that stands for no kind gives [`ErrorKind::Failed`].
pub fn from_reply(reply: &Header) -> Error {
    kind_of(reply).unwrap_or(ErrorKind::Failed).because(&reply.remark)
}

/// The kind of error that a reply tells of. A success has none, and nor has an outcome such as "no new message".
pub fn kind_of(reply: &Header) -> Option<ErrorKind> {
    let by_code = kind_by_code(reply)?;
    let Some(name) = reply.fields.get(KIND_FIELD) else { return Some(by_code) };
    // A later release may name a kind that this one lacks.
    Some(ErrorKind::deserialize(StrDeserializer::<Malformed>::new(name)).unwrap_or(by_code))
}

/// For Apache's servers and those of release e5b42e1, which name no kind.
fn kind_by_code(reply: &Header) -> Option<ErrorKind> {
    Some(match reply.code {
        reply::INVALID_PARAMETER => ErrorKind::Invalid,
        reply::NOT_SUPPORTED => ErrorKind::Unsupported,
        reply::MESSAGE_ILLEGAL => ErrorKind::BadMessage,
        reply::BAD_FILTER => ErrorKind::BadFilter,
        reply::NO_PERMISSION => ErrorKind::Forbidden,
        reply::NO_TOPIC => ErrorKind::NoTopic,
        reply::NO_GROUP => ErrorKind::NoGroup,
        reply::NO_SUBSCRIPTION => ErrorKind::NoSubscription,
        reply::STALE_SUBSCRIPTION => ErrorKind::StaleSubscription,
        reply::NO_MESSAGE => ErrorKind::StaleReceipt,
        reply::ILLEGAL_OPERATION => ErrorKind::TooLate,
        reply::BUSY => ErrorKind::Busy,
        // These words are the only sign that release e5b42e1 gives of it.
        reply::UNAVAILABLE if reply.remark == Error::not_leader().text => ErrorKind::NotLeader,
        reply::UNAVAILABLE => ErrorKind::Unavailable,
        reply::ERROR => ErrorKind::Failed,
        _ => return None,
    })
}

/// The name under which serde reads the kind.
fn name_of(kind: ErrorKind) -> String {
    format!("{kind:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes of different releases read each other's names, so none of these may change.
    const NAMES: &str = "Malformed Unsupported Invalid BadMessage WrongMessageType BadFilter Disabled Forbidden \
                         NoTopic NoGroup NoSubscription StaleSubscription StaleReceipt TooLate Busy NotLeader \
                         Unavailable Failed";

    #[test]
    fn every_kind_survives_a_reply_however_that_is_encoded() {
        let to = Header::default().reply_to().unwrap();
        for name in NAMES.split(' ') {
            let kind: ErrorKind = serde_json::from_value(name.into()).unwrap();
            let error = kind.because("a reason");

            let mut in_place = Vec::new();
            encode_reply(&error, to, &mut in_place);
            let mut from_command = Vec::new();
            to_reply(error.clone()).encode_reply(to, &mut from_command);
            assert_eq!(in_place, from_command);

            let mut header = Header::default();
            header.decode(&in_place).unwrap();
            assert_eq!(header.fields.get(KIND_FIELD), Some(name));
            assert_eq!(from_reply(&header), error);
        }
    }

    #[test]
    fn a_reply_that_names_no_known_kind_goes_by_its_code() {
        let old_words = "this node is not the master of its broker group";
        let unavailable = Command::new(reply::UNAVAILABLE);
        assert_eq!(kind_of(&unavailable.clone().remark(old_words).header), Some(ErrorKind::NotLeader));
        assert_eq!(kind_of(&unavailable.clone().remark("the disk is full").header), Some(ErrorKind::Unavailable));
        assert_eq!(kind_of(&unavailable.field(KIND_FIELD, "OfALaterRelease").header), Some(ErrorKind::Unavailable));
    }

    #[test]
    fn an_outcome_is_no_error() {
        for code in [reply::SUCCESS, reply::PULL_NOT_FOUND, reply::POP_TIMEOUT, reply::FLUSH_SLAVE_TIMEOUT] {
            assert_eq!(kind_of(&Command::new(code).header), None);
        }
        assert_eq!(from_reply(&Command::new(reply::CONSUMER_OFFLINE).header).kind, ErrorKind::Failed);
    }
}
