//! The leader's replies that a client has yet to take. While there are many, no more are read from the leader, which
//! then stops working for that client as it would if the client had connected there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use ogive_protocol::code::reply;
use ogive_protocol::frame::{Command, Header};
use ogive_remoting::{Peer, Replies, Session};

/// As much as a connection leaves unwritten.
const MAX_BYTES: usize = 512 << 10;
/// Longer than a leader waits for any answer of a client.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(15);

/// Counts those replies. It is also the session at a follower's end of its connection to the leader.
#[derive(Clone)]
pub(super) struct ReplyBacklog(Arc<Shared>);

#[derive(Default)]
struct Shared {
    bytes: AtomicUsize,
    /// Wakes the task that reads from the leader.
    reader: AtomicWaker,
    /// Where the leader's own requests go, if anywhere.
    client: Option<Peer>,
}

/// Keeps a reply in the backlog until it is dropped.
pub(super) struct BacklogEntry {
    backlog: Arc<Shared>,
    bytes: usize,
}

impl ReplyBacklog {
    pub fn new(client: Option<Peer>) -> Self {
        Self(Arc::new(Shared { client, ..Shared::default() }))
    }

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
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        let Some(client) = &self.0.client else { return replies.unsupported(header) };
        let request = Command { header: header.clone(), body: Bytes::copy_from_slice(body) };
        if header.reply_to().is_none() {
            // The leader repeats what a client misses, as it would for a client of its own.
            _ = client.notify(&request);
            return;
        }
        let answer = client.call(&request, CLIENT_TIMEOUT);
        replies.later(header.reply_to(), body.len(), async {
            answer.await.unwrap_or_else(|error| Command::new(reply::ERROR).remark(error.to_string()))
        });
    }

    fn takes_requests(&self, waker: &Waker) -> bool {
        self.0.reader.register(waker);
        self.0.bytes.load(Ordering::Acquire) < MAX_BYTES
    }
}
