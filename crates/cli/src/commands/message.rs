//! `ogive message`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_client::Received;
use ogive_client::admin::Admin;
use ogive_model::message::property::{KEYS, TAG, UNIQUE_ID};

use super::topic;
use crate::failure::{Failure, note};
use crate::output::{Cell, Output, Row, each, row};
use crate::when;

/// How much of a body a table shows.
const PREVIEW_BYTES: usize = 60;
/// The most messages that a broker finds for one key.
const MAX_FOUND: usize = 64;
/// A broker ends its answer before 8 MiB, and the next message may have had 4.
const FULL_ANSWER_BYTES: usize = 4 << 20;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show a message
    Show {
        /// Its id, or its offset id
        id: String,
        /// Its topic [default: search them all]
        #[arg(long)]
        topic: Option<String>,
    },
    /// List the messages that have a key, at most 64 from each broker
    Find {
        /// The topic
        topic: String,
        /// The key
        key: String,
        /// Only those stored since then: a time, or how long ago
        #[arg(long, value_name = "WHEN", value_parser = when::past)]
        from: Option<SystemTime>,
        /// Only those stored until then
        #[arg(long, value_name = "WHEN", value_parser = when::past)]
        to: Option<SystemTime>,
    },
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::Show { id, topic } => show(admin, output, &id, topic).await,
            Self::Find { topic, key, from, to } => {
                // The broker's clock may be ahead.
                let to = to.unwrap_or(SystemTime::now() + Duration::from_hours(24));
                find(admin, output, &topic, &key, from.unwrap_or(UNIX_EPOCH)..=to).await
            }
        }
    }
}

async fn show(admin: &Admin, output: Output, id: &str, topic: Option<String>) -> Result<()> {
    let found = look_up(admin, id, topic).await?;
    let Some(oldest) = found.first() else {
        let next = "one that is not due or not committed yet is under `ogive timer list` or `ogive transaction list`";
        bail!(Failure::not_found(format!("no message has the id {id}")).next(next));
    };
    if found.len() > 1 {
        note(format_args!("ogive: {} messages have this id; this is the oldest", found.len()));
    }
    output.show(describe(oldest), Vec::new())
}

async fn find(admin: &Admin, output: Output, topic: &str, key: &str, span: RangeInclusive<SystemTime>) -> Result<()> {
    topic::require(admin, topic).await?;
    let found = admin.messages_with_key(topic, key, span).await?;
    if found.is_empty() {
        bail!(Failure::not_found(format!("topic {topic} has no message with the key {key}")));
    }
    note_full_searches(&found);
    let to_row = if output.json { describe } else { summarize };
    output.list(found.iter().map(to_row).collect(), "")
}

fn note_full_searches(found: &[Received]) {
    let mut by_broker = BTreeMap::<_, Vec<_>>::new();
    for message in found {
        by_broker.entry(&message.queue().broker_name).or_default().push(message);
    }
    for (broker, messages) in by_broker {
        let count = messages.len();
        let bytes: usize = messages.iter().map(|message| message.body().len()).sum();
        if count >= MAX_FOUND || bytes >= FULL_ANSWER_BYTES {
            note(format_args!("ogive: {broker} may have more than these {count}; --from and --to narrow the search"));
        }
    }
}

async fn look_up(admin: &Admin, id: &str, topic: Option<String>) -> Result<Vec<Received>> {
    if let Some(message) = admin.message_at(id).await? {
        return Ok(vec![message]);
    }
    let topics: Vec<_> = match topic {
        Some(topic) => {
            topic::require(admin, &topic).await?;
            vec![topic]
        }
        None => admin.topics().await?.into_keys().filter(|name| !topic::is_internal(name)).collect(),
    };
    let mut found = each("searching topics", &topics, |topic| admin.messages_with_id(topic, id)).await?.concat();
    found.sort_by_key(Received::stored_at);
    Ok(found)
}

/// Everything about a message. In JSON a body that is not UTF-8 is `body_base64`.
pub fn describe(message: &Received) -> Row {
    let queue = message.queue();
    let other_properties = message.properties().filter(|(name, _)| ![UNIQUE_ID, TAG, KEYS].contains(name));
    let mut row = row![
        id: &*message.id(),
        offset_id: &message.offset_id(),
        topic: message.topic(),
        broker: &queue.broker_name,
        queue: queue.queue_id,
        offset: message.offset(),
        stored: message.stored_at(),
        sent: message.born_at(),
        sender: &message.born_host().to_string(),
        retries: message.retries(),
        tag: message.tag(),
        keys: Cell::list(message.keys()),
        properties: Cell::pairs(other_properties),
    ];
    match str::from_utf8(message.body()) {
        Ok(text) => row.extend(row![body: text]),
        Err(_) => row.extend(row![body_base64: &STANDARD.encode(message.body())]),
    }
    row
}

pub fn summarize(message: &Received) -> Row {
    let body = String::from_utf8_lossy(message.body());
    let (start, rest) = body.split_at(body.floor_char_boundary(PREVIEW_BYTES));
    let preview = format!("{start}{}", if rest.is_empty() { "" } else { "…" });
    row![id: &*message.id(), stored: message.stored_at(), tag: message.tag(), body: &preview]
}
