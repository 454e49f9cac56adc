//! RocketMQ's Remoting protocol as bytes: frames, headers, the message layout and the JSON dialect. No I/O.

pub mod attribute;
pub mod body;
pub mod code;
pub mod compression;
pub mod frame;
pub mod id;
pub mod json;
pub mod message;
pub mod name;
pub mod property;
mod reader;
pub mod signature;
mod source;

pub use self::source::Source;

/// The release ordinal that Ogive announces: that of RocketMQ 5.5.0. Java refuses SQL92 below 232.
pub const VERSION: i32 = 513;

/// Bytes that do not follow the protocol.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

impl Malformed {
    /// Wraps a sentence that names what is wrong.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}
