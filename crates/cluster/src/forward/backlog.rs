//! The leader's replies that a client has yet to take. While there are many, no more are read from the leader, which
//! then stops working for that client as it would if the client had connected there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use ogive_protocol::frame::Header;
use ogive_remoting::{Replies, Session};

/// As much as a connection leaves unwritten.
const MAX_BYTES: usize = 512 << 10;

/// Counts those replies. It is also the session at a follower's end of its connection to the leader.
#[derive(Clone, Default)]
pub(super) struct ReplyBacklog(Arc<Shared>);

#[derive(Default)]
struct Shared {
    bytes: AtomicUsize,
    /// Wakes the task that reads from the leader.
    reader: AtomicWaker,
}

/// Keeps a reply in the backlog until it is dropped.
pub(super) struct BacklogEntry {
    backlog: Arc<Shared>,
    bytes: usize,
}

impl ReplyBacklog {
    pub fn add(&self, bytes: usize) -> BacklogEntry {
        self.0.bytes.fetch_add(bytes, Ordering::AcqRel);
        BacklogEntry { backlog: self.0.clone(), bytes }
    }
}

impl Drop for BacklogEntry {
    fn drop(&mut self) {
        let bytes_before = self.backlog.bytes.fetch_sub(self.bytes, Ordering::AcqRel);
        if bytes_before >= MAX_BYTES {
            self.backlog.reader.wake();
        }
    }
}

impl Session for ReplyBacklog {
    fn request(&mut self, header: &Header, _: &[u8], replies: &mut Replies) {
        replies.unsupported(header);
    }

    fn takes_requests(&self, waker: &Waker) -> bool {
        self.0.reader.register(waker);
        self.0.bytes.load(Ordering::Acquire) < MAX_BYTES
    }
}
