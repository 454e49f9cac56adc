//! Topics and their queues.

use std::collections::BTreeMap;

use ogive_model::{Permission, attribute};
use ogive_service::operations::{DeleteTopic, DescribeTopic, EditTopic, PurgeTopic, SummarizeTopics, TopicSummary};

use super::call::{Call, Handled};
use super::groups::Progress;
use super::lists::{ListParameters, Listed};
use super::schema::{Counted, Done, TopicName, inputs, milliseconds, outputs};

inputs! {
    pub struct Purge {
        topic: String,
        /// Only those stored before this time.
        before_ms: Option<i64>,
    }

    pub struct Put {
        topic: String,
        /// For a new topic, `defaultTopicQueueNums` unless given.
        queues: Option<u32>,
        /// In a joined cluster, on how many shards it lies, each with `queues`. It cannot be lowered.
        shards: Option<usize>,
        readable: Option<bool>,
        writable: Option<bool>,
        /// Refuses to change one that exists.
        only_new: Option<bool>,
    }
}

outputs! {
    pub struct Topic {
        name: String,
        queues: u32,
        /// Its `message.type` attribute.
        kind: Option<String>,
        /// How many its queues hold.
        messages: u64,
        /// Messages a second that were sent over the last ten seconds.
        rate: f64,
        /// How many groups read it.
        groups: usize,
        /// That of the group which is furthest behind.
        lag: u64,
        /// In a joined cluster's list, the shards whose figures are added up here.
        #[serde(skip_serializing_if = "Option::is_none")]
        brokers: Option<Vec<String>>,
    }

    pub struct TopicDetails {
        topic: Topic,
        readable: bool,
        writable: bool,
        attributes: BTreeMap<String, String>,
        /// For how long messages are kept, if their age is what removes them.
        lifetime_ms: Option<u64>,
        queues: Vec<Queue>,
        groups: Vec<Progress>,
    }

    pub struct Queue {
        queue: u32,
        /// The oldest message's offset.
        first: u64,
        /// The offset that the next message gets.
        end: u64,
    }
}

impl From<TopicSummary> for Topic {
    fn from(summary: TopicSummary) -> Self {
        let TopicSummary { settings, messages, rate, groups, lag } = summary;
        Self {
            queues: settings.queue_count(),
            kind: settings.attributes.get(attribute::MESSAGE_TYPE).cloned(),
            name: settings.name,
            messages,
            rate,
            groups,
            lag,
            brokers: None,
        }
    }
}

pub async fn list(call: Call<SummarizeTopics>, parameters: ListParameters) -> Handled<Listed<Topic>> {
    Ok(call.run(SummarizeTopics(parameters.into_listing(&call.request)?)).await?.into())
}

pub async fn show(call: Call<DescribeTopic>, TopicName { topic }: TopicName) -> Handled<TopicDetails> {
    let description = call.run(DescribeTopic { topic }).await?;
    let mut queues = Vec::new();
    for (queue, bounds) in (0..).zip(description.queues) {
        queues.push(Queue { queue, first: bounds.start.0, end: bounds.end.0 });
    }

    let settings = &description.summary.settings;
    Ok(TopicDetails {
        readable: settings.permission.allows(Permission::READ),
        writable: settings.permission.allows(Permission::WRITE),
        attributes: settings.attributes.clone(),
        lifetime_ms: description.lifetime.map(milliseconds),
        queues,
        groups: description.groups.into_iter().map(Progress::from).collect(),
        topic: description.summary.into(),
    })
}

pub async fn put(call: Call<EditTopic>, put: Put) -> Handled<Done> {
    let edit = EditTopic {
        topic: put.topic,
        only_if_new: put.only_new == Some(true),
        queues: put.queues,
        shards: put.shards,
        is_readable: put.readable,
        is_writable: put.writable,
        attributes: call.attribute_update(),
    };
    call.run(edit).await?;
    Ok(Done {})
}

pub async fn delete(call: Call<DeleteTopic>, TopicName { topic }: TopicName) -> Handled<Done> {
    call.run(DeleteTopic { topic }).await?;
    Ok(Done {})
}

pub async fn purge(call: Call<PurgeTopic>, Purge { topic, before_ms }: Purge) -> Handled<Counted> {
    Ok(Counted { messages: call.run(PurgeTopic { topic, before_ms }).await? })
}
