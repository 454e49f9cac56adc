//! How far queues reach and how far groups have come, and moving a group.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use ogive_broker::{QueueProgress, Reset, Target};
use ogive_model::access::Resource;
use ogive_model::{Offset, Result};
use ogive_node::channel::OffsetReset;

use crate::{Call, Operation};

/// Over which rates are taken.
const RATE_SPAN: Duration = Duration::from_mins(1);

/// A part of a list of queues, which are in the order of their topics' names and their numbers.
#[derive(Debug, Clone)]
pub struct QueuePage {
    /// The last queue of the page before.
    pub after: Option<(String, u32)>,
    /// The most queues on this page.
    pub limit: usize,
}

impl QueuePage {
    /// Every queue.
    pub const WHOLE: Self = Self { after: None, limit: usize::MAX };

    /// Keeps the items of this page, and returns whether more follow.
    fn cut<T>(&self, items: &mut Vec<T>, queue_of: impl Fn(&T) -> (&str, u32)) -> bool {
        if let Some((topic, queue)) = &self.after {
            items.retain(|item| queue_of(item) > (topic.as_str(), *queue));
        }
        let has_more = items.len() > self.limit;
        items.truncate(self.limit);
        has_more
    }
}

/// The store time of the message before `offset`, if that is still there.
async fn time_before(call: &Call, topic: &str, queue: u32, offset: Offset) -> Result<Option<i64>> {
    let Some(last) = offset.checked_sub(1) else { return Ok(None) };
    call.shard().lookup().stored_ms(call.connection(), topic, queue, last).await
}

/// Gives the bounds of a topic's queues.
#[derive(Debug, Clone)]
pub struct GetTopicBounds {
    /// The topic.
    pub topic: String,
    /// Which of its queues.
    pub page: QueuePage,
}

/// The bounds of a topic's queues.
pub struct TopicBounds {
    /// Messages a second that were sent over the last minute.
    pub rate: f64,
    /// Those of the page.
    pub queues: Vec<QueueBounds>,
    /// Whether another page follows.
    pub has_more: bool,
}

/// What one queue holds.
pub struct QueueBounds {
    /// Its number.
    pub queue: u32,
    /// Its offsets.
    pub bounds: Range<Offset>,
    /// When its newest message was stored.
    pub last_stored_ms: Option<i64>,
}

impl Operation for GetTopicBounds {
    type Reply = TopicBounds;

    async fn run(self, call: &Call) -> Result<TopicBounds> {
        let topic = &self.topic;
        let count = call.shard().topics().get(topic)?.queue_count();
        let mut numbers: Vec<_> = (0..count).map(|queue| (topic, queue)).collect();
        let has_more = self.page.cut(&mut numbers, |(topic, queue)| (topic, *queue));

        let mut queues = Vec::with_capacity(numbers.len());
        for (_, queue) in numbers {
            let bounds = call.shard().lookup().bounds(topic, queue);
            let last_stored_ms = time_before(call, topic, queue, bounds.end).await?;
            queues.push(QueueBounds { queue, bounds, last_stored_ms });
        }
        Ok(TopicBounds { rate: call.shard().stats().sent_to(topic).rate(RATE_SPAN), queues, has_more })
    }
}

/// Gives the groups that have an offset in a topic, or subscribe to it.
#[derive(Debug, Clone)]
pub struct ListTopicReaders {
    /// The topic.
    pub topic: String,
}

impl Operation for ListTopicReaders {
    type Reply = BTreeSet<String>;

    async fn run(self, call: &Call) -> Result<BTreeSet<String>> {
        let viewer = call.viewer();
        let mut groups = call.shard().offsets().groups_reading(&self.topic);
        groups.retain(|group| viewer.knows(Resource::Group(group)));
        Ok(groups)
    }
}

/// Gives a group's offsets.
#[derive(Debug, Clone)]
pub struct GetGroupProgress {
    /// The consumer group.
    pub group: String,
    /// One topic, or else each in which the group has an offset.
    pub topic: Option<String>,
    /// Which of their queues.
    pub page: QueuePage,
}

/// How far a group has come in some queues.
pub struct GroupProgress {
    /// Messages a second that it was given over the last minute, in the topics whose first queue is listed.
    pub rate: f64,
    /// Each queue, with the store time of the last message that the group has consumed there.
    pub queues: Vec<(QueueProgress, Option<i64>)>,
    /// Whether another page follows.
    pub has_more: bool,
}

impl Operation for GetGroupProgress {
    type Reply = GroupProgress;

    async fn run(self, call: &Call) -> Result<GroupProgress> {
        let viewer = call.viewer();
        let mut queues = call.shard().offsets().progress(&self.group, self.topic.as_deref());
        queues.retain(|queue| viewer.knows(Resource::Topic(&queue.topic)));
        queues.sort_by(|a, b| (&a.topic, a.queue).cmp(&(&b.topic, b.queue)));
        let has_more = self.page.cut(&mut queues, |queue| (&queue.topic, queue.queue));

        let mut progress = GroupProgress { rate: 0.0, queues: Vec::with_capacity(queues.len()), has_more };
        for queue in queues {
            if queue.queue == 0 {
                progress.rate += call.shard().stats().consumption(&self.group, &queue.topic).pulled.rate(RATE_SPAN);
            }
            let committed = queue.committed.unwrap_or(Offset::ZERO);
            let consumed_ms = time_before(call, &queue.topic, queue.queue, committed).await?;
            progress.queues.push((queue, consumed_ms));
        }
        Ok(progress)
    }
}

/// Gives every group with its progress in each of its topics.
#[derive(Debug, Clone)]
pub struct GetAllProgress {
    /// Leaves out the topics that are not marked as ordered.
    pub only_ordered_topics: bool,
}

impl Operation for GetAllProgress {
    type Reply = Vec<(String, Vec<GroupProgress>)>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let shard = call.shard();
        let viewer = call.viewer();
        let is_wanted = |topic: &String| {
            let is_ordered = || shard.topics().get(topic).is_ok_and(|settings| settings.is_ordered);
            viewer.knows(Resource::Topic(topic)) && (!self.only_ordered_topics || is_ordered())
        };

        let mut all = Vec::new();
        for group in shard.groups().names() {
            if !viewer.knows(Resource::Group(&group)) {
                continue;
            }
            let mut topics: BTreeSet<_> =
                shard.offsets().progress(&group, None).into_iter().map(|queue| queue.topic).collect();
            topics.retain(is_wanted);
            let mut by_topic = Vec::with_capacity(topics.len());
            for topic in topics {
                let one = GetGroupProgress { group: group.clone(), topic: Some(topic), page: QueuePage::WHOLE };
                by_topic.push(one.run(call).await?);
            }
            all.push((group, by_topic));
        }
        Ok(all)
    }
}

/// Gives where a group stands in each queue of a topic, in time.
#[derive(Debug, Clone)]
pub struct GetTimeSpans {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
}

/// The store times of four messages of a queue, where there are such.
pub struct TimeSpan {
    /// The queue.
    pub queue: u32,
    /// The oldest.
    pub first_ms: Option<i64>,
    /// The newest.
    pub last_ms: Option<i64>,
    /// The last that the group has consumed.
    pub consumed_ms: Option<i64>,
    /// The first that it has not.
    pub next_ms: Option<i64>,
}

impl GetTimeSpans {
    async fn of_queue(&self, call: &Call, queue: u32) -> Result<TimeSpan> {
        let lookup = call.shard().lookup();
        let bounds = lookup.bounds(&self.topic, queue);
        let stored_ms = async |offset: Option<Offset>| match offset {
            Some(offset) if bounds.contains(&offset) => {
                lookup.stored_ms(call.connection(), &self.topic, queue, offset).await
            }
            _ => Ok(None),
        };
        let committed = call.shard().offsets().committed(&self.group, &self.topic, queue);
        let next = committed.unwrap_or(Offset::ZERO).max(bounds.start).min(bounds.end);
        Ok(TimeSpan {
            queue,
            first_ms: stored_ms(Some(bounds.start)).await?,
            last_ms: stored_ms(bounds.end.checked_sub(1)).await?,
            consumed_ms: stored_ms(next.checked_sub(1)).await?,
            next_ms: stored_ms(Some(next)).await?,
        })
    }
}

impl Operation for GetTimeSpans {
    type Reply = Vec<TimeSpan>;

    async fn run(self, call: &Call) -> Result<Vec<TimeSpan>> {
        let mut spans = Vec::new();
        for queue in 0..call.shard().topics().get(&self.topic)?.queue_count() {
            spans.push(self.of_queue(call, queue).await?);
        }
        Ok(spans)
    }
}

/// Moves a group in a topic, and gives each queue's new offset.
#[derive(Debug, Clone)]
pub struct ResetOffsets {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// One queue, or else all.
    pub queue: Option<u32>,
    /// Where to.
    pub target: Target,
    /// Without it no offset moves forward, so no message is skipped.
    pub force: bool,
}

impl Operation for ResetOffsets {
    type Reply = Vec<(u32, Offset)>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let Self { group, topic, queue, target, force } = self;
        let reset = Reset { group: &group, topic: &topic, queue, target, force };
        let offsets = call.shard().offsets().reset(call.connection(), reset).await?;

        // Broadcasting members keep their own offsets, so each is told. Others are moved by their pulls, and must not be
        // told as well: the C++ client 1.2 hangs for good when it gets as many of these at once as it has threads.
        for member in call.shard().members().consumers(&group) {
            if member.consumer.is_some_and(|consumer| consumer.broadcasting) {
                member.connection.channel().push_offsets(&OffsetReset {
                    group: &group,
                    topic: &topic,
                    shard: call.shard().name(),
                    offsets: &offsets,
                    time_ms: if let Target::Time(time_ms) = target { time_ms } else { -1 },
                    is_forced: force,
                    language: member.language,
                })?;
            }
        }
        Ok(offsets)
    }
}
