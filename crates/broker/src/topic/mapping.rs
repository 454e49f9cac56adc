//! Static topics, whose queues are numbered across all broker groups. Here a queue never moves to another group.
//!
//! A group stores each of its queues under that logical number, so no request needs translating. The numbers between
//! them belong to other groups, and those queues stay empty here.

use ogive_protocol::body::{MappingDetail, QueueLocation, QueueMapping, TopicConfig};
use ogive_protocol::name;

use super::MAX_QUEUES;
use crate::priority::Priority;
use crate::refusal::ensure;
use crate::{Broker, Cause, Pending, Refusal, Result};

/// The first format of the log that holds mappings. An older node would drop them.
const FORMAT: u16 = 2;
const MAX_SCOPE_BYTES: usize = 127;

/// Where a message for `queue` goes. A client that knows no static topics also sends to the numbers of other groups,
/// which no client that knows them reads here. Each such number stands for one of this group's queues.
pub(super) fn own_queue(mapping: &QueueMapping, queue: u32) -> Result<u32> {
    let own = &mapping.curr_id_map;
    if own.contains_key(&queue) {
        return Ok(queue);
    }
    let stand_in = (queue as usize).checked_rem(own.len()).and_then(|nth| own.keys().nth(nth));
    let none = || Cause::Forbidden.because(format!("this broker has no queue of the static topic {}", mapping.topic));
    stand_in.copied().ok_or_else(none)
}

/// Raises a static topic's counts of queues to cover its highest number here.
pub(super) fn fit(config: &mut TopicConfig) -> Result<()> {
    let Some(mapping) = &config.queue_mapping else { return Ok(()) };
    ensure!(Priority::of(&config.attributes).is_none(), Invalid, "a static topic cannot have priorities");
    let needed = mapping.curr_id_map.last_key_value().map_or(0, |(highest, _)| highest + 1);
    config.read_queue_nums = config.read_queue_nums.max(needed);
    config.write_queue_nums = config.write_queue_nums.max(needed);
    Ok(())
}

fn cannot_move(topic: &str, queue: u32) -> Refusal {
    Cause::Disabled.because(format!(
        "queue {queue} of the static topic {topic} would move: Ogive does not remap static topics, it only adds queues"
    ))
}

/// The mapping that a tool asks of the broker group `group`.
fn requested(detail: MappingDetail, topic: &str, group: &str) -> Result<QueueMapping> {
    let MappingDetail { topic: mapped, scope, total_queues, bname, epoch, hosted_queues } = detail;
    ensure!(mapped == topic, Invalid, "the mapping is of topic {mapped:.200?}, not of {topic}");
    ensure!(bname == group, Invalid, "the mapping is for broker {bname:.200?}, and this is {group}");
    ensure!(name::group_of(topic).is_none(), Invalid, "a group's retry or dead-letter topic cannot be static");
    ensure!((1..=MAX_SCOPE_BYTES).contains(&scope.len()), Invalid, "a scope has 1 to {MAX_SCOPE_BYTES} bytes");
    ensure!(total_queues <= MAX_QUEUES, Invalid, "a topic has at most {MAX_QUEUES} queues, not {total_queues}");
    let most = QueueMapping::MAX_QUEUES;
    ensure!(hosted_queues.len() <= most, Invalid, "a broker group has at most {most} queues of a static topic");
    for (&queue, locations) in &hosted_queues {
        ensure!(queue < total_queues, Invalid, "a static topic of {total_queues} queues has no queue {queue}");
        let has_never_moved = matches!(
            &locations[..],
            [QueueLocation { generation: 0, logic_offset: 0, start_offset: 0, bname, .. }] if bname == group
        );
        if !has_never_moved {
            return Err(cannot_move(topic, queue));
        }
    }
    let curr_id_map = hosted_queues.into_keys().map(|queue| (queue, queue)).collect();
    Ok(QueueMapping { topic: mapped, scope, total_queues, bname, epoch, curr_id_map })
}

/// Refuses a change that does more than add queues.
fn check_change(old: &TopicConfig, new: &QueueMapping) -> Result<()> {
    let topic = &new.topic;
    let plain = || Cause::Invalid.because(format!("topic {topic} exists and is not static: delete it first"));
    let old = old.queue_mapping.as_ref().ok_or_else(plain)?;
    ensure!(new.epoch >= old.epoch, Invalid, "the mapping of {topic} has epoch {}, after {}", old.epoch, new.epoch);
    ensure!(new.scope == old.scope, Invalid, "the static topic {topic} keeps its scope, {:?}", old.scope);
    ensure!(new.total_queues >= old.total_queues, Invalid, "the static topic {topic} cannot lose queues");
    match old.curr_id_map.keys().find(|queue| !new.curr_id_map.contains_key(queue)) {
        Some(&dropped) => Err(cannot_move(topic, dropped)),
        None => Ok(()),
    }
}

impl Broker {
    /// Creates this group's part of a static topic, or adds queues to it. The rest is as in [`Broker::put_topic`].
    pub fn put_static_topic(&self, config: TopicConfig, detail: MappingDetail) -> Result<Pending<()>> {
        let mapping = requested(detail, &config.topic_name, &self.settings().name)?;
        Ok(self.write(16 * mapping.curr_id_map.len(), move |step| {
            ensure!(
                step.batch.format() >= FORMAT,
                Disabled,
                "a group takes static topics once all its nodes are upgraded"
            );
            if let Some(old) = step.state.topics.get(&config.topic_name) {
                check_change(&old.config, &mapping)?;
            }
            step.update_topic(TopicConfig { queue_mapping: Some(Box::new(mapping)), ..config })
        }))
    }
}
