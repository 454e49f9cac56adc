//! The types of messages, of which a topic's `message.type` may admit only one.

use std::fmt;

/// What a producer asks of a message's delivery. A message that asks for several things has the first type that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MessageType {
    /// It is a half message, which waits for its producer's verdict.
    Transaction,
    /// It has a delay or a time of delivery.
    Delay,
    /// It has a message group, within which it keeps its order.
    Fifo,
    /// It names a lite topic.
    Lite,
    /// It has a priority.
    Priority,
    /// It asks for none of these.
    Normal,
}

impl MessageType {
    /// Every type, in the order in which they are tried.
    pub const ALL: [Self; 6] = [Self::Transaction, Self::Delay, Self::Fifo, Self::Lite, Self::Priority, Self::Normal];

    /// Its name as a value of `message.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Transaction => "TRANSACTION",
            Self::Delay => "DELAY",
            Self::Fifo => "FIFO",
            Self::Lite => "LITE",
            Self::Priority => "PRIORITY",
            Self::Normal => "NORMAL",
        }
    }

    /// The type that a value of `message.type` names. `MIXED` and `UNSPECIFIED` name none.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }
}

impl fmt::Display for MessageType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
