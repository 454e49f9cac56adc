//! An operation as it travels between nodes.

use bytes::Bytes;
use ogive_protocol::frame::{Command, Header};

/// An operation as a Remoting request, which is how it travels between nodes: that is what the nodes of every release
/// understand, so a shard can be upgraded replica by replica.
///
/// A front supplies it with each operation. It is copied or encoded only if the operation may have to be forwarded.
#[derive(Clone, Copy)]
pub enum Frame<'a> {
    /// The operation came as this request.
    Received(&'a Header, &'a [u8]),
    /// It came by another protocol, and this encodes it.
    Encoded(&'a dyn Fn() -> Command),
}

impl<'a> Frame<'a> {
    pub(super) fn to_command(self) -> Command {
        match self {
            Self::Received(header, body) => Command { header: header.clone(), body: Bytes::copy_from_slice(body) },
            Self::Encoded(encode) => encode(),
        }
    }

    pub(super) fn received_header(self) -> Option<&'a Header> {
        match self {
            Self::Received(header, _) => Some(header),
            Self::Encoded(_) => None,
        }
    }

    /// How much of its connection's input it took.
    pub(super) fn received_bytes(self) -> usize {
        match self {
            Self::Received(header, body) => header.fields.size() + body.len(),
            Self::Encoded(_) => 0,
        }
    }
}
