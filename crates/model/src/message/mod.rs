//! A message, the entries of a batch, and the ids that name them.

mod batch;
pub mod compression;
mod id;
mod kind;
mod layout;
pub mod property;

use std::net::SocketAddr;

pub use self::batch::BatchEntry;
pub use self::id::{OffsetId, push_hex, push_offset_id, push_offset_ids};
pub use self::kind::MessageType;
pub use self::layout::{add_reconsume_times, checksum};
use crate::{Offset, Position};

/// The bits of a message's `system_flag`.
#[expect(missing_docs, reason = "the names say it")]
pub mod system_flag {
    pub const COMPRESSED: i32 = 0x1;
    /// Masks the next three.
    pub const TRANSACTION: i32 = 0xC;
    pub const HALF: i32 = 0x4;
    pub const COMMITTED: i32 = 0x8;
    pub const ROLLED_BACK: i32 = 0xC;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    /// The body is a batch that is stored as one message, for consumers to unpack.
    pub const INNER_BATCH: i32 = 0x80;
    /// Masks the next three. Zero means zlib too.
    pub const COMPRESSION: i32 = 0x700;
    pub const LZ4: i32 = 0x100;
    pub const ZSTD: i32 = 0x200;
    pub const ZLIB: i32 = 0x300;
}

/// One message, borrowing its text and body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// At most 127 bytes.
    pub topic: &'a str,
    /// Where and when it was stored.
    pub stamp: Stamp,
    /// The user's own.
    pub flag: i32,
    /// See [`system_flag`]. The IPv6 bits follow from the hosts.
    pub system_flag: i32,
    /// When the producer made it, by the producer's clock.
    pub born_ms: i64,
    /// The producer's socket.
    pub born_host: SocketAddr,
    /// The broker's address as clients know it.
    pub store_host: SocketAddr,
    /// How often consuming it has failed.
    pub reconsume_times: i32,
    /// For a committed transaction, the position of its half message.
    pub half_position: Position,
    /// As the producer sent it, compressed or not.
    pub body: &'a [u8],
    /// See [`property`]. At most [`property::MAX_BYTES`].
    pub properties: &'a str,
}

/// What a broker decides when it stores a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The queue within the topic.
    pub queue: u32,
    /// The offset within the queue.
    pub offset: Offset,
    /// The position in the shard's log.
    pub position: Position,
    /// The store time.
    pub stored_ms: i64,
}

impl<'a> Message<'a> {
    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        property::get(self.properties, name)
    }

    /// The id that names its broker and position.
    pub fn offset_id(&self) -> String {
        let mut id = String::new();
        push_offset_id(&mut id, self.store_host, self.stamp.position);
        id
    }
}
