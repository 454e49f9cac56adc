//! What a send's properties ask for, found in the one pass that is made over them.

use ogive_model::Result;
use ogive_model::message::{Message, MessageType, property};

use super::{forwarded, unsupported};
use crate::engine::search::IndexedProperties;
use crate::produce::delay::Delay;

#[derive(Default)]
pub(super) struct SendProperties<'a> {
    pub indexed: IndexedProperties<'a>,
    pub delay: Delay<'a>,
    pub is_transactional: bool,
    has_message_group: bool,
    has_lite_topic: bool,
    has_priority: bool,
}

impl<'a> SendProperties<'a> {
    /// Goes through a message's properties, and hands each to `keep`. It stops, and gives nothing, at one that is left
    /// over from an earlier delivery.
    #[inline]
    pub fn read(message: &Message<'a>, mut keep: impl FnMut(&str, &str)) -> Result<Option<Self>> {
        let mut found = Self::default();
        for (name, value) in property::iter(message.properties) {
            match name {
                _ if forwarded::is_left_over(name, message.topic) => return Ok(None),
                property::LIGHT_QUEUES | property::DELETED_TIMER => unsupported::check_property(name, message)?,
                property::TRANSACTIONAL => found.is_transactional = value.eq_ignore_ascii_case("true"),
                property::MESSAGE_GROUP => found.has_message_group = true,
                property::LITE_TOPIC => found.has_lite_topic = true,
                property::PRIORITY => found.has_priority = true,
                _ => {
                    found.indexed.note(name, value);
                    found.delay.note(name, value);
                }
            }
            keep(name, value);
        }
        Ok(Some(found))
    }

    #[inline]
    pub fn message_type(&self) -> MessageType {
        if self.is_transactional {
            MessageType::Transaction
        } else if !self.delay.is_none() {
            MessageType::Delay
        } else if self.has_message_group {
            MessageType::Fifo
        } else if self.has_lite_topic {
            MessageType::Lite
        } else if self.has_priority {
            MessageType::Priority
        } else {
            MessageType::Normal
        }
    }
}
