//! Static topics, whose queues are numbered across all shards. Here a queue never moves to another shard.
//!
//! A shard stores each of its queues under that logical number, so no request needs translating. The numbers between
//! them belong to other shards, and those queues stay empty here.

use ogive_model::{Error, ErrorKind, Result, StaticQueues, TopicSettings, ensure, name};

use crate::state::topic_rules::Priority;
use crate::state::topics::MAX_QUEUES;

const MAX_SCOPE_BYTES: usize = 127;

/// Refuses queues that cannot be the part of `topic` on the shard `shard_name`.
pub(super) fn check_queues(queues: &StaticQueues, topic: &str, shard_name: &str) -> Result<()> {
    let StaticQueues { topic: named, scope, total, shard, .. } = queues;
    ensure!(named == topic, Invalid, "the mapping is of topic {named:.200?}, not of {topic}");
    ensure!(shard == shard_name, Invalid, "the mapping is for broker {shard:.200?}, and this is {shard_name}");
    ensure!(name::group_of(topic).is_none(), Invalid, "a group's retry or dead-letter topic cannot be static");
    ensure!((1..=MAX_SCOPE_BYTES).contains(&scope.len()), Invalid, "a scope has 1 to {MAX_SCOPE_BYTES} bytes");
    ensure!(*total <= MAX_QUEUES, Invalid, "a topic has at most {MAX_QUEUES} queues, not {total}");
    let most = StaticQueues::MAX_QUEUES;
    ensure!(queues.queues.len() <= most, Invalid, "a broker group has at most {most} queues of a static topic");
    for (&queue, &stored_as) in &queues.queues {
        ensure!(queue < *total, Invalid, "a static topic of {total} queues has no queue {queue}");
        if stored_as != queue {
            return Err(cannot_move(topic, queue));
        }
    }
    Ok(())
}

/// Refuses a change that does more than add queues.
pub(super) fn check_change(old: &TopicSettings, new: &StaticQueues) -> Result<()> {
    let topic = &new.topic;
    let Some(old) = &old.static_queues else {
        return Err(ErrorKind::Invalid.because(format!("topic {topic} exists and is not static: delete it first")));
    };
    ensure!(new.epoch >= old.epoch, Invalid, "the mapping of {topic} has epoch {}, after {}", old.epoch, new.epoch);
    ensure!(new.scope == old.scope, Invalid, "the static topic {topic} keeps its scope, {:?}", old.scope);
    ensure!(new.total >= old.total, Invalid, "the static topic {topic} cannot lose queues");
    if let Some(&dropped) = old.queues.keys().find(|queue| !new.queues.contains_key(queue)) {
        return Err(cannot_move(topic, dropped));
    }
    Ok(())
}

/// Raises a static topic's counts of queues to cover its highest number here.
pub(super) fn fit_queue_counts(settings: &mut TopicSettings) -> Result<()> {
    let Some(own) = &settings.static_queues else { return Ok(()) };
    ensure!(Priority::of(&settings.attributes).is_none(), Invalid, "a static topic cannot have priorities");
    let needed = own.queues.last_key_value().map_or(0, |(highest, _)| highest + 1);
    settings.read_queues = settings.read_queues.max(needed);
    settings.write_queues = settings.write_queues.max(needed);
    Ok(())
}

fn cannot_move(topic: &str, queue: u32) -> Error {
    ErrorKind::Disabled.because(format!(
        "queue {queue} of the static topic {topic} would move: Ogive does not remap static topics, it only adds queues"
    ))
}
