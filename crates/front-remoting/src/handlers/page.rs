//! Lists that may not fit a frame go in pages, to a client that asks for that. Each item has a key, keys ascend, and a
//! page says after which key the next begins. So a list that changes meanwhile loses none of the items that stay.

use ogive_model::{ErrorKind, Result};
use ogive_protocol::body::page;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_service::operations::QueuePage;

use crate::request::Request;

/// A page ends with the item that reaches this size. An item has at most as much, so a page fits a frame.
const PAGE_BYTES: usize = 4 << 20;
/// The most that a queue's figures take in a reply with the name of its topic, beside that of its shard.
const QUEUE_BYTES: usize = 200 + 127;

/// Fills one page by the size of its items.
pub(super) struct Pager {
    /// Otherwise the list goes whole.
    pub is_paged: bool,
    after: Option<String>,
    bytes: usize,
    last_key: String,
    has_more: bool,
}

impl Pager {
    pub fn new(request: &Request<'_>) -> Self {
        let is_paged = request.get(page::IS_PAGED).is_some();
        Self { is_paged, after: request.optional_text(page::AFTER), bytes: 0, last_key: String::new(), has_more: false }
    }

    /// Whether an earlier page had this key.
    pub fn has_sent(&self, key: &str) -> bool {
        self.after.as_deref().is_some_and(|after| key <= after)
    }

    /// Counts an item in, unless the page is full.
    pub fn admits(&mut self, key: &str, bytes: usize) -> bool {
        if self.is_paged && self.bytes >= PAGE_BYTES {
            self.has_more = true;
            return false;
        }
        self.bytes += bytes;
        key.clone_into(&mut self.last_key);
        true
    }

    /// This page's part of a list that is at hand.
    pub fn cut<T: serde::Serialize>(&mut self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Vec<T> {
        items.sort_by_cached_key(&key);
        items.retain(|item| !self.has_sent(&key(item)));
        items.into_iter().take_while(|item| self.admits(&key(item), json::to_vec(item).len())).collect()
    }

    /// The reply with this page as its body.
    pub fn reply(self, body: &impl serde::Serialize) -> Command {
        let reply = Command::success().json(body);
        if self.has_more { reply.field(page::AFTER, self.last_key) } else { reply }
    }
}

/// The page of queues that a request asks for. Those are counted, since the service reads the disk for each.
pub(super) fn queue_page(request: &Request<'_>) -> Result<QueuePage> {
    let mut page = QueuePage::WHOLE;
    if request.get(page::IS_PAGED).is_some() {
        page.limit = PAGE_BYTES.div_ceil(QUEUE_BYTES + request.client.service().shard_name().len());
    }
    if let Some(key) = request.get(page::AFTER) {
        let parts = key.split_once(' ').and_then(|(topic, queue)| Some((topic.into(), queue.parse().ok()?)));
        page.after = Some(parts.ok_or_else(|| ErrorKind::Malformed.because(format!("no page ends with {key:.200?}")))?);
    }
    Ok(page)
}

/// The reply with a page of queues as its body. `last` is its last queue, if another page follows.
pub(super) fn queue_page_reply(body: &impl serde::Serialize, last: Option<(&str, u32)>) -> Command {
    let reply = Command::success().json(body);
    match last {
        Some((topic, queue)) => reply.field(page::AFTER, format!("{topic} {queue:010}")),
        None => reply,
    }
}
