//! Creating topics, and sending. Each attempt is entered in the ledger before it leaves.

use std::ops::Range;

use ogive_model::Offset;
use ogive_model::message::{BatchEntry, OffsetId};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::{Client, Draft, Place, Reach, Receipt, Reply, Topic, requests};
use crate::time::pause;

impl Client {
    /// Creates or changes a topic. The audit expects every message in one without a retention or an expiry.
    pub async fn create_topic(&self, topic: Topic, attributes: &str) {
        self.insist(&requests::put_topic(topic, attributes)).await;
        if !attributes.contains("retention.") && !attributes.contains("expiry") {
            self.world.ledger.borrow_mut().lasting_topics.insert((topic.name, topic.shard), topic);
        }
    }

    /// The next attempt at a message, with its number.
    pub fn begin_send(&self, code: i32, draft: &Draft) -> (usize, Command) {
        let attempt = self.world.ledger.borrow_mut().begin_attempt(draft);
        (attempt, requests::send(code, draft, &draft.properties).body(draft.body(attempt)))
    }

    /// Enters the receipt of a request's `nth` message in the ledger.
    pub fn end_send(&self, draft: &Draft, attempt: usize, nth: usize, reply: &Reply) -> Receipt {
        let ids: String = reply.field("msgId");
        let offset = reply.field::<Offset>("queueOffset") + nth as u64;
        let receipt = Receipt {
            attempt,
            node: reply.node,
            place: Place { queue: reply.field("queueId"), offset },
            position: ids.split(',').nth(nth).unwrap().parse::<OffsetId>().unwrap().position,
            recall_handle: reply.command.header.fields.get("recallHandle").map(String::from),
            began: reply.began,
            ended: reply.ended,
        };
        self.world.ledger.borrow_mut().acknowledge(draft.id, &receipt);
        receipt
    }

    /// Makes one attempt. Without a receipt, the message may be stored all the same.
    pub async fn send_at(&self, node: usize, draft: &Draft) -> Option<Receipt> {
        let (attempt, request) = self.begin_send(request::SEND_V2, draft);
        let reply = self.call_at(node, &request).await.filter(Reply::is_ok)?;
        Some(self.end_send(draft, attempt, 0, &reply))
    }

    pub async fn send(&self, draft: &Draft) -> Option<Receipt> {
        let node = self.choose(Reach::Writer).await;
        let receipt = self.send_at(node, draft).await;
        if receipt.is_none() {
            self.back_off(Reach::Writer).await;
        }
        receipt
    }

    pub async fn send_until_acknowledged(&self, draft: &Draft) -> Receipt {
        loop {
            if let Some(receipt) = self.send(draft).await {
                return receipt;
            }
        }
    }

    /// Makes one attempt at messages that all go to the queue of the first.
    pub async fn send_batch(&self, drafts: &[Draft]) -> Option<Vec<Receipt>> {
        let mut body = Vec::new();
        let mut attempts = Vec::new();
        for draft in drafts {
            let attempt = self.world.ledger.borrow_mut().begin_attempt(draft);
            BatchEntry { flag: 0, body: draft.body(attempt).as_bytes(), properties: &draft.properties }
                .encode(&mut body);
            attempts.push(attempt);
        }
        let batch = requests::send(request::SEND_BATCH, &drafts[0], "").field("m", true).body(body);
        let Some(reply) = self.write(&batch).await.filter(Reply::is_ok) else {
            self.back_off(Reach::Writer).await;
            return None;
        };
        Some(drafts.iter().enumerate().map(|(nth, draft)| self.end_send(draft, attempts[nth], nth, &reply)).collect())
    }

    /// Sends messages, each once and with a pause after it, until the faults are over.
    pub async fn produce(&self, pause_ms: Range<u64>, mut next: impl FnMut() -> Draft) {
        while self.world.is_troubled() {
            self.send(&next()).await;
            pause(pause_ms.clone()).await;
        }
    }
}
