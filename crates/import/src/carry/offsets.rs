//! Carrying the offsets of groups.

use anyhow::Result;
use ogive_model::{Offset, QueueId, name};

use super::{Carrier, unless_refused};
use crate::apache::ApacheStore;
use crate::apache::names::is_apaches_group;

/// An offset that has been set.
pub struct GroupOffset {
    pub group: String,
    pub queue: QueueId,
    pub offset: Offset,
}

impl Carrier {
    pub fn carry_offsets(&mut self) -> Result<Vec<GroupOffset>> {
        let ApacheStore { config, queues, omissions, .. } = &mut self.apache;
        let mut all = Vec::new();
        for (reader, offsets) in &config.offsets {
            let Some((topic, group)) = reader.split_once('@') else { continue };
            if is_apaches_group(group) {
                continue;
            }

            let mut carried = Vec::new();
            let mut unread = 0;
            for (&number, &offset) in offsets {
                // A negative number means that there is none.
                let (Ok(number), Ok(offset)) = (u32::try_from(number), u64::try_from(offset).map(Offset)) else {
                    continue;
                };
                let bounds = match queues.get(&(topic.into(), number)) {
                    Some(queue) => queue.bounds.clone(),
                    None => Offset::ZERO..Offset::ZERO,
                };
                unread += bounds.end.beyond(offset.max(bounds.start));
                if let Some(queue) = self.shard.queue(topic, number) {
                    carried.push((queue, offset.min(bounds.end)));
                }
            }
            if unread > 0 && is_pop_retry_topic(topic, group) {
                omissions.push(format!("the redelivery of {unread} messages in {topic} to the popping group {group}"));
            }
            if carried.is_empty() {
                continue;
            }

            let set = self.shard.set_offsets(group, carried.clone());
            if unless_refused(set, &format!("the offsets of {reader}"), omissions)?.is_some() {
                all.extend(carried.into_iter().map(|(queue, offset)| GroupOffset {
                    group: group.into(),
                    queue,
                    offset,
                }));
            }
        }
        self.report.offsets = all.len();
        Ok(all)
    }
}

/// Apache gives a popping group a retry topic for each topic that it reads.
fn is_pop_retry_topic(topic: &str, group: &str) -> bool {
    topic.strip_prefix(&name::retry_topic(group)).is_some_and(|rest| rest.starts_with(['_', '+']))
}
