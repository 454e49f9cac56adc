//! Consumer groups: their members, their lag, and moving them.

use std::collections::BTreeMap;

use ogive_model::{ErrorKind, Offset, Result, attribute};
use ogive_service::operations::{
    DeleteGroup, DescribeGroup, EditGroup, GroupSummary, PauseGroup, QueueLag, ResetOffsets, SummarizeGroups, Target,
    TopicProgress,
};

use super::call::{Call, Handled};
use super::lists::{ListParameters, Listed};
use super::schema::{Done, GroupName, inputs, milliseconds, outputs};
use crate::version::release;

inputs! {
    pub struct Put {
        group: String,
        /// How often a message is retried before it becomes a dead letter.
        max_retries: Option<u16>,
        /// Whether received messages keep their order.
        ordered: Option<bool>,
        /// Refuses to change one that exists.
        only_new: Option<bool>,
    }

    pub struct Pause {
        group: String,
        /// False resumes it.
        paused: Option<bool>,
    }

    pub struct Reset {
        topic: String,
        group: String,
        /// Every queue unless given.
        queue: Option<u32>,
        /// To the first message stored at or after this time; 0 is the start. Give this, `offset` or `end`.
        time_ms: Option<i64>,
        /// To this offset of `queue`.
        offset: Option<u64>,
        /// Past every message.
        end: Option<bool>,
        /// Whether the group may move forward, and so skip messages. Unless given, it may with `offset` and `end`, and
        /// may not with `timeMs`.
        force: Option<bool>,
    }
}

outputs! {
    pub struct Group {
        name: String,
        paused: bool,
        members: usize,
        /// How many topics it reads.
        topics: usize,
        /// Messages a second that it was given over the last ten seconds.
        rate: f64,
        /// The messages that it has not consumed.
        lag: u64,
        /// The age of the oldest of them.
        lag_ms: u64,
        dead_letters: u64,
    }

    pub struct GroupDetails {
        group: Group,
        max_retries: i32,
        ordered: bool,
        /// A function filter is shown as its size.
        attributes: BTreeMap<String, String>,
        members: Vec<Member>,
        /// Up to 200, by lag.
        topics: Vec<Progress>,
    }

    pub struct Member {
        client_id: String,
        address: String,
        language: String,
        release: Option<String>,
        /// `push`, `pull`, `pop` or `broadcast`.
        mode: String,
        /// Each topic's filter.
        subscriptions: BTreeMap<String, String>,
        /// Why it gets no messages.
        refusal: Option<String>,
    }

    /// One group in one topic.
    pub struct Progress {
        group: String,
        topic: String,
        rate: f64,
        lag: u64,
        lag_ms: u64,
        in_flight: u64,
        queues: Vec<QueueProgress>,
    }

    pub struct QueueProgress {
        queue: u32,
        /// The first that is not consumed.
        offset: u64,
        end: u64,
        lag: u64,
        lag_ms: u64,
        in_flight: u64,
    }

    pub struct Moved {
        /// The new offset, by queue. It is empty if several shards have moved the group.
        offsets: BTreeMap<u32, u64>,
        /// In a joined cluster, the same for each shard.
        #[serde(skip_serializing_if = "Option::is_none")]
        offsets_by_broker: Option<BTreeMap<String, BTreeMap<u32, u64>>>,
    }
}

impl From<GroupSummary> for Group {
    fn from(summary: GroupSummary) -> Self {
        let GroupSummary { name, is_paused, members, topics, rate, lag, lag_age, dead_letters } = summary;
        Self { name, paused: is_paused, members, topics, rate, lag, lag_ms: milliseconds(lag_age), dead_letters }
    }
}

impl From<TopicProgress> for Progress {
    fn from(progress: TopicProgress) -> Self {
        let TopicProgress { group, topic, rate, lag, lag_age, in_flight, queues } = progress;
        let queues = queues.into_iter().map(QueueProgress::from).collect();
        Self { group, topic, rate, lag, lag_ms: milliseconds(lag_age), in_flight, queues }
    }
}

impl From<QueueLag> for QueueProgress {
    fn from(progress: QueueLag) -> Self {
        let QueueLag { queue, offset, end, lag, lag_age, in_flight } = progress;
        Self { queue, offset: offset.0, end: end.0, lag, lag_ms: milliseconds(lag_age), in_flight }
    }
}

impl From<ogive_node::Member> for Member {
    #[expect(clippy::expect_used, reason = "only the members of a producer group have none")]
    fn from(member: ogive_node::Member) -> Self {
        let consumer = member.consumer.expect("a member of a consumer group consumes");
        let filters = consumer.topics().map(|(topic, subscription)| (topic.clone(), subscription.expression.clone()));
        Self {
            client_id: member.client_id,
            address: member.connection.address().to_string(),
            language: member.language.into(),
            release: release(member.version),
            mode: if consumer.broadcasting { "broadcast" } else { consumer.mode.name() }.into(),
            subscriptions: filters.collect(),
            refusal: member.refusal.map(|refusal| refusal.text),
        }
    }
}

pub async fn list(call: Call<SummarizeGroups>, parameters: ListParameters) -> Handled<Listed<Group>> {
    Ok(call.run(SummarizeGroups(parameters.into_listing(&call.request)?)).await?.into())
}

pub async fn show(call: Call<DescribeGroup>, GroupName { group }: GroupName) -> Handled<GroupDetails> {
    let description = call.run(DescribeGroup { group }).await?;
    let mut attributes = description.settings.attributes;
    for (name, value) in &mut attributes {
        // The value of a function filter is its module in base64.
        if name.starts_with(attribute::FUNCTION_PREFIX) {
            *value = format!("{} bytes", value.trim_end_matches('=').len() * 3 / 4);
        }
    }
    Ok(GroupDetails {
        group: description.summary.into(),
        max_retries: description.settings.max_retries,
        ordered: description.settings.is_ordered,
        attributes,
        members: description.members.into_iter().map(Member::from).collect(),
        topics: description.topics.into_iter().map(Progress::from).collect(),
    })
}

pub async fn put(call: Call<EditGroup>, put: Put) -> Handled<Done> {
    let edit = EditGroup {
        group: put.group,
        only_if_new: put.only_new == Some(true),
        max_retries: put.max_retries.map(i32::from),
        is_ordered: put.ordered,
        attributes: call.attribute_update(),
    };
    call.run(edit).await?;
    Ok(Done {})
}

pub async fn delete(call: Call<DeleteGroup>, GroupName { group }: GroupName) -> Handled<Done> {
    call.run(DeleteGroup { group }).await?;
    Ok(Done {})
}

pub async fn pause(call: Call<PauseGroup>, Pause { group, paused }: Pause) -> Handled<Done> {
    call.run(PauseGroup { group, is_paused: paused.unwrap_or(true) }).await?;
    Ok(Done {})
}

impl Reset {
    fn target(&self) -> Result<Target> {
        match (self.time_ms, self.offset, self.end == Some(true)) {
            (Some(time_ms), None, false) => Ok(Target::Time(time_ms)),
            (None, Some(offset), false) if self.queue.is_some() => Ok(Target::Offset(Offset(offset))),
            (None, None, true) => Ok(Target::End),
            _ => Err(ErrorKind::Invalid.because("give one of timeMs, offset with queue, and end=true")),
        }
    }
}

pub async fn reset(call: Call<ResetOffsets>, reset: Reset) -> Handled<Moved> {
    let target = reset.target()?;
    // Whoever names a time may not know that it lies ahead of the group. An offset and the end name a place outright.
    let force = reset.force.unwrap_or(!matches!(target, Target::Time(_)));
    let Reset { group, topic, queue, .. } = reset;
    let moved = call.run(ResetOffsets { group, topic, queue, target, force }).await?;
    Ok(Moved { offsets: moved.into_iter().map(|(queue, offset)| (queue, offset.0)).collect(), offsets_by_broker: None })
}
