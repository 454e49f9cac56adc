//! Receiving and acknowledging, for programs that have no client but HTTP.

use std::time::Duration;

use ogive_model::{ErrorKind, Result, ensure};
use ogive_node::Dialect;
use ogive_service::operations::{Acknowledge, ChangeInvisibleTime, Pop, PopMessages, ReceiptHandle, Receipts};

use super::call::{Call, EarlyEnd, Handled};
use super::messages::{Messages, decode};
use super::reply::was_cut_off;
use super::schema::{Done, inputs, outputs};

/// Within the time for which a follower waits for its leader.
pub const MAX_WAIT_MS: u64 = 20_000;
const DEFAULT_INVISIBLE_MS: u64 = 30_000;
pub const MAX_RECEIPTS: usize = 1024;

inputs! {
    pub struct Receive {
        topic: String,
        group: String,
        /// 1 unless given, and at most 32.
        limit: Option<u32>,
        /// How long to wait for a message: not at all unless given, and at most 20,000.
        wait_ms: Option<u64>,
        /// How long until they return: 30,000 unless given.
        invisible_ms: Option<u64>,
        /// Only these, joined by `||`. The group skips the rest for good.
        tags: Option<String>,
        /// The same, in SQL92.
        sql: Option<String>,
    }

    pub struct Ack {
        topic: String,
        group: String,
        /// One, or several separated by commas.
        receipt: String,
    }

    pub struct Extend {
        topic: String,
        group: String,
        receipt: String,
        /// It returns this long from now. 0 hands it back at once, as a failure.
        invisible_ms: u64,
    }
}

outputs! {
    pub struct Extended {
        /// Replaces the old one.
        receipt: String,
    }
}

fn format_receipt(receipt: ReceiptHandle) -> String {
    format!("{}-{}-{}", receipt.queue, receipt.offset, receipt.stamp_ms)
}

fn parse_receipt(text: &str) -> Result<ReceiptHandle> {
    let parse = || {
        let (queue, rest) = text.split_once('-')?;
        let (offset, stamp_ms) = rest.split_once('-')?;
        Some(ReceiptHandle {
            queue: queue.parse().ok()?,
            offset: offset.parse().ok()?,
            stamp_ms: stamp_ms.parse().ok()?,
        })
    };
    parse().ok_or_else(|| ErrorKind::Invalid.because(format!("{text:?} is not a receipt")))
}

impl Receive {
    fn into_pop(self, node: &ogive_node::Node) -> Result<Pop> {
        let selector = match (&self.tags, &self.sql) {
            (Some(_), Some(_)) => return Err(ErrorKind::Invalid.because("give tags or sql, not both")),
            (None, Some(sql)) => node.selector(Dialect::Sql, sql)?,
            (tags, None) => node.selector(Dialect::Tags, tags.as_deref().unwrap_or("*"))?,
        };
        let wait_ms = self.wait_ms.unwrap_or(0);
        ensure!(wait_ms <= MAX_WAIT_MS, Invalid, "waitMs is at most {MAX_WAIT_MS}");
        Ok(Pop {
            group: self.group,
            topic: self.topic,
            queue: None,
            selector,
            max_messages: self.limit.unwrap_or(1),
            invisible: Duration::from_millis(self.invisible_ms.unwrap_or(DEFAULT_INVISIBLE_MS)),
            renew: false,
            hold: Duration::from_millis(wait_ms),
            ordered: false,
            from_start: true,
            lite_topics: Vec::new(),
        })
    }
}

pub async fn receive(call: Call<PopMessages>, receive: Receive) -> Handled<Messages> {
    let pop = receive.into_pop(call.service().node())?;
    let popped = match call.run(PopMessages(pop)).await {
        Err(EarlyEnd::Forwarded(frame)) if was_cut_off(&frame) => return Ok(Messages::default()),
        popped => popped?,
    };
    let mut messages = decode(&popped.messages, None)?;
    for (message, handle) in messages.iter_mut().zip(popped.handles()) {
        message.receipt = Some(format_receipt(handle));
    }
    Ok(Messages { messages })
}

fn parse_receipts(list: &str) -> Result<Vec<ReceiptHandle>> {
    ensure!(list.split(',').count() <= MAX_RECEIPTS, Invalid, "one request takes at most {MAX_RECEIPTS} receipts");
    list.split(',').map(parse_receipt).collect()
}

pub async fn acknowledge(call: Call<Acknowledge>, Ack { topic, group, receipt }: Ack) -> Handled<Done> {
    let receipts = Receipts { group, topic, receipts: parse_receipts(&receipt)? };
    for result in call.run(Acknowledge(vec![receipts])).await? {
        result?;
    }
    Ok(Done {})
}

pub async fn extend(call: Call<ChangeInvisibleTime>, extend: Extend) -> Handled<Extended> {
    let change = ChangeInvisibleTime {
        group: extend.group,
        topic: extend.topic,
        receipt: parse_receipt(&extend.receipt)?,
        invisible: Duration::from_millis(extend.invisible_ms),
        counts_as_failure: true,
    };
    Ok(Extended { receipt: format_receipt(call.run(change).await?) })
}
