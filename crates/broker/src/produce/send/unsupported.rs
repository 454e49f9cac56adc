//! What a send can ask for that would not be carried out as meant. It is refused, so that its producer knows.

use ogive_model::message::{Message, property, system_flag};
use ogive_model::{ErrorKind, Result, ensure, name};

/// The bit of `COMPRESSION` that none of the known kinds has.
const UNKNOWN_COMPRESSION: i32 = system_flag::COMPRESSION & !(system_flag::LZ4 | system_flag::ZSTD | system_flag::ZLIB);

#[inline]
pub(super) fn check_flags(message: &Message<'_>) -> Result<()> {
    let flags = message.system_flag;
    let has = |bit: i32| flags & bit != 0;
    ensure!(
        !has(system_flag::INNER_BATCH),
        BadMessage,
        "sysFlag {flags:#x} marks a message for a batch queue, which Ogive lacks: send an ordinary batch"
    );
    ensure!(
        !(has(system_flag::COMPRESSED) && has(UNKNOWN_COMPRESSION)),
        BadMessage,
        "sysFlag {flags:#x} names a compression that no consumer can read: use zlib, LZ4 or Zstandard"
    );
    // The bit of a half message is also set in the flag of one that was rolled back.
    let is_transactional =
        || message.property(property::TRANSACTIONAL).is_some_and(|on| on.eq_ignore_ascii_case("true"));
    ensure!(
        !has(system_flag::HALF) || is_transactional(),
        BadMessage,
        "sysFlag {flags:#x} withholds the message from consumers, but without TRAN_MSG=true it is no transaction"
    );
    Ok(())
}

/// For a message that has the property `name`, which is [`property::LIGHT_QUEUES`] or [`property::DELETED_TIMER`].
#[cold]
pub(super) fn check_property(name: &str, message: &Message<'_>) -> Result<()> {
    // A consumer must be able to send back whatever it was given, an imported message too.
    if name::group_of(message.topic).is_some() {
        return Ok(());
    }
    let cause = match name {
        // Apache's broker writes the property anew for such a message, so it only repeats the lite topic.
        property::LIGHT_QUEUES if message.property(property::LITE_TOPIC).is_some() => return Ok(()),
        property::LIGHT_QUEUES => {
            "asks for light queues (LMQ), which Ogive lacks: use lite topics, or send to each topic"
        }
        _ => "would delete no timer: recall the message with the handle that its send returned",
    };
    Err(ErrorKind::BadMessage.because(format!("the property {name} {cause}")))
}
