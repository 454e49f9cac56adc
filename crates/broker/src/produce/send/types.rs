//! A topic's `message.type`, which admits only messages of that type.

use ogive_model::message::MessageType;
use ogive_model::{ErrorKind, Result};

use super::sends::Destination;

/// The types that occur among the messages of one send.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct MessageTypes(u8);

impl MessageTypes {
    #[inline]
    pub fn of(message_type: MessageType) -> Self {
        Self(1 << message_type as u8)
    }

    #[inline]
    pub fn add(&mut self, message_type: MessageType) {
        self.0 |= Self::of(message_type).0;
    }

    fn iter(self) -> impl Iterator<Item = MessageType> {
        MessageType::ALL.into_iter().filter(move |known| self.0 & Self::of(*known).0 != 0)
    }

    /// Refuses the send unless a topic that expects one type admits all its messages. A type that the front declares
    /// stands for all of them.
    pub fn check(self, topic: &str, expected: MessageType, destination: &Destination) -> Result<()> {
        // Remoting's producers keep an order, or pick a priority, by sending a normal message to a queue of their
        // choice.
        let may_be_normal = destination.message_type.is_none()
            && destination.queue.is_some()
            && matches!(expected, MessageType::Fifo | MessageType::Priority);
        let is_admitted = |actual: MessageType| actual == expected || (actual == MessageType::Normal && may_be_normal);

        let types = destination.message_type.map_or(self, Self::of);
        let Some(actual) = types.iter().find(|actual| !is_admitted(*actual)) else { return Ok(()) };
        Err(ErrorKind::WrongMessageType.because(format!(
            "TopicMessageType validate failed, the expected type is {expected}, but actual type is {actual} \
             (message.type of topic {topic})"
        )))
    }
}
