//! A broker's answer to a send.

use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;

use crate::routing::refusal;
use crate::{Queue, Result};

/// How safe a stored message is. All but the first mean that a broker which should have waited gave up waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// As safe as the broker is set up to make it.
    Confirmed,
    /// The disk did not confirm it in time.
    FlushTimedOut,
    /// There was no slave to copy it to.
    NoSlave,
    /// The slave did not confirm it in time.
    SlaveTimedOut,
}

/// A broker's word that it has stored a message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The id that consumers see.
    pub id: String,
    /// The id that names the broker and the position there.
    pub offset_id: String,
    /// The queue.
    pub queue: Queue,
    /// The place in the queue. It means nothing for a message that is delayed or in a transaction.
    pub offset: u64,
    /// How safe it is.
    pub durability: Durability,
    pub(super) recall_handle: Option<String>,
}

impl Receipt {
    /// Reads the reply to a send. The caller fills in the id and the queue.
    pub(super) fn read(server: &str, reply: Command) -> Result<Self> {
        let durability = match reply.header.code {
            reply::SUCCESS => Durability::Confirmed,
            reply::FLUSH_DISK_TIMEOUT => Durability::FlushTimedOut,
            reply::SLAVE_NOT_AVAILABLE => Durability::NoSlave,
            reply::FLUSH_SLAVE_TIMEOUT => Durability::SlaveTimedOut,
            _ => return Err(refusal(server, reply)),
        };
        let fields = &reply.header.fields;
        Ok(Self {
            id: String::new(),
            offset_id: fields.text("msgId")?.into(),
            queue: Queue::default(),
            offset: crate::offset_or_zero(fields.required("queueOffset")?).0,
            durability,
            recall_handle: fields.get("recallHandle").map(String::from),
        })
    }
}
