//! Messages that no consumer is going to see unless something happens: timers, open transactions and dead letters.

use ogive_broker::{Cause, Result, Verdict};
use ogive_protocol::body::DeadLetterQueue;
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::Message;
use ogive_protocol::{name, property};

use super::groups::Named;
use super::{Counted, Done, Listed, MAX_PAGE, Nothing, limit};
use crate::operation::{Call, inputs, outputs};

inputs! {
    pub struct First {
        /// Every topic unless given. If given, or if you may not see every topic, `total` counts only those listed.
        topic: Option<String>,
        /// 50 unless given, and at most 1,000.
        limit: Option<usize>,
    }

    pub struct Cancel {
        topic: String,
        /// The message's unique id.
        id: String,
    }

    pub struct Redrive {
        group: String,
        /// Only the oldest this many.
        limit: Option<u64>,
        /// As fast as they can be stored unless given.
        per_second: Option<u32>,
    }

    pub struct Decide {
        topic: String,
        position: u64,
        /// False rolls it back.
        commit: bool,
    }
}

outputs! {
    pub struct Timer {
        topic: String,
        id: String,
        position: u64,
        due_ms: i64,
        tag: String,
        keys: String,
    }

    #[schemars(rename = "TimerList")]
    pub struct Timers {
        /// How many there are, beyond `limit`.
        total: usize,
        items: Vec<Timer>,
        /// Only the broker's earliest 200,000 timers were searched, and later ones may belong in the list.
        is_cut_short: bool,
    }

    pub struct Transaction {
        topic: String,
        id: String,
        position: u64,
        producer_group: String,
        stored_ms: i64,
        /// How often a producer was asked about it.
        checks: u32,
        /// Producers are no longer asked.
        given_up: bool,
    }

    pub struct DeadLetters {
        group: String,
        /// Where they are.
        topic: String,
        messages: u64,
        /// How many of them a redrive has yet to give back.
        redriving: u64,
        newest_ms: Option<i64>,
    }
}

pub async fn timers(call: Call, first: First) -> Result<Timers> {
    let topic = first.topic.as_deref();
    let listed =
        call.broker.timers_for(&call.viewer, &call.console.client, topic, limit(first.limit, MAX_PAGE)?).await?;
    let timers = listed.timers;
    let total =
        if topic.is_none() && call.viewer.sees_all() { call.broker.stats()?.totals.timers } else { timers.len() };
    let items = timers.into_iter().map(|timer| {
        let (position, id) = (timer.offset_id.parse().map_or(0, |id: OffsetId| id.position), timer.unique_id);
        Timer { topic: timer.topic, id, position, due_ms: timer.due_ms, tag: timer.tag, keys: timer.keys }
    });
    Ok(Timers { total, items: items.collect(), is_cut_short: listed.is_cut_short })
}

pub async fn cancel_timer(call: Call, Cancel { topic, id }: Cancel) -> Result<Done> {
    call.broker.cancel_timer(&call.console.client, &topic, &id).await.map(|()| Done {})
}

pub async fn transactions(call: Call, first: First) -> Result<Listed<Transaction>> {
    let (topic, limit) = (first.topic.as_deref(), limit(first.limit, MAX_PAGE)?);
    let open = call.broker.transactions_for(&call.viewer, &call.console.client, topic, limit).await?;
    let total = if topic.is_none() && call.viewer.sees_all() { call.broker.stats()?.undecided } else { open.len() };
    let items = open.into_iter().map(|open| Transaction {
        topic: open.topic,
        id: open.unique_id,
        position: open.position,
        producer_group: open.producer_group,
        stored_ms: open.stored_ms,
        checks: open.checks,
        given_up: open.given_up,
    });
    Ok(Listed { total, items: items.collect() })
}

pub async fn decide(call: Call, Decide { topic, position, commit }: Decide) -> Result<Done> {
    let (client, verdict) = (&call.console.client, if commit { Verdict::Commit } else { Verdict::Rollback });
    let bytes = call.broker.message_at(client, position).await?.unwrap_or_default();
    let half = Message::decode(&mut &bytes[..]).ok().filter(|half| half.topic == topic);
    let missing = || Cause::TooLate.because(format!("topic {topic} has no open transaction at position {position}"));
    let group = half.and_then(|half| half.property(property::PRODUCER_GROUP)).ok_or_else(missing)?;
    call.broker.decide(client, position, group, &[], verdict).await.map(|()| Done {})
}

pub async fn dead_letters(call: Call, _: Nothing) -> Result<Listed<DeadLetters>> {
    let mut items = Vec::new();
    let mut queues = call.broker.dead_letter_queues();
    queues.retain(|queue| call.viewer.counts_dead_letters(&queue.group));
    for DeadLetterQueue { group, count, redriving, .. } in queues {
        let topic = name::dead_letter_topic(&group);
        let newest = call.broker.bounds(&topic, 0).end.saturating_sub(1);
        let newest_ms = call.broker.stored_ms(&call.console.client, &topic, 0, newest).await?;
        items.push(DeadLetters { group, topic, messages: count, redriving, newest_ms });
    }
    Ok(Listed { total: items.len(), items })
}

pub async fn redrive(call: Call, Redrive { group, limit, per_second }: Redrive) -> Result<Counted> {
    Ok(Counted { messages: call.broker.redrive(&group, limit, per_second).await? })
}

pub async fn stop_redrive(call: Call, Named { group }: Named) -> Result<Counted> {
    Ok(Counted { messages: call.broker.stop_redrive(&group).await? })
}

pub async fn purge(call: Call, Named { group }: Named) -> Result<Counted> {
    Ok(Counted { messages: call.broker.purge_dead_letters(&call.console.client, &group, None).await? })
}
