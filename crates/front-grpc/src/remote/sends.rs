//! A send's frame, and the reply to it.

use ogive_model::message::OffsetId;
use ogive_model::{Result, name};
use ogive_protocol::code::{reply, request};
use ogive_protocol::error;
use ogive_protocol::frame::{Command, Fields};
use ogive_service::operations::Durability;

use super::frames::{Frames, unreadable};
use crate::requests::{NewMessage, Stored};

// This version of the request has letters for names.
const TOPIC: &str = "b";
const TEMPLATE_TOPIC: &str = "c";
const CREATE_QUEUES: &str = "d";
const QUEUE: &str = "e";
const BORN_MS: &str = "g";
const PROPERTIES: &str = "i";

impl Frames<Stored> for NewMessage {
    const CODE: i32 = request::SEND_V2;

    fn fill(&self, mut frame: Command) -> Command {
        frame.header.fields = Fields::with_capacity(8, 128 + self.topic.len() + self.properties.len());
        frame = frame
            .field(TOPIC, &self.topic)
            .field(QUEUE, self.queue)
            .field(BORN_MS, self.born_ms)
            .field(PROPERTIES, &self.properties);
        if let Some(queues) = self.create_queues {
            frame = frame.field(TEMPLATE_TOPIC, name::TEMPLATE_TOPIC).field(CREATE_QUEUES, queues);
        }
        frame.field("messageType", self.message_type.name()).body(self.body.clone())
    }

    fn decode(&self, reply: Command) -> Result<Stored> {
        let durability = match reply.header.code {
            reply::SUCCESS => Durability::Safe,
            reply::FLUSH_DISK_TIMEOUT => Durability::FlushTimedOut,
            reply::SLAVE_NOT_AVAILABLE => Durability::NoSlave,
            reply::FLUSH_SLAVE_TIMEOUT => Durability::SlaveTimedOut,
            _ => return Err(error::from_reply(&reply.header)),
        };
        let fields = &reply.header.fields;
        let id: OffsetId = fields.required("msgId").map_err(unreadable)?;
        Ok(Stored {
            offset: fields.required("queueOffset").map_err(unreadable)?,
            position: id.position,
            recall_handle: fields.get("recallHandle").map(String::from),
            durability,
        })
    }
}
