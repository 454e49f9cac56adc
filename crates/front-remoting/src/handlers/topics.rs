//! Creating, changing, showing and deleting topics.

use std::collections::BTreeMap;

use ogive_model::{Result, StaticQueues, TopicSettings, ensure};
use ogive_protocol::body::{
    MappedTopicConfig, MappingDetail, QueueLocation, QueueMapping, SystemTopics, TopicConfig, TopicConfigs, table_part,
};
use ogive_protocol::frame::Command;
use ogive_service::operations::{DeleteTopic, GetTopic, ListSystemTopics, PurgeTopic, PutStaticTopic, PutTopics};

use super::counted;
use crate::request::Request;

/// Reads `+name=value,-name`.
fn attributes(text: &str) -> BTreeMap<String, String> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

fn settings(request: &Request<'_>) -> Result<TopicSettings> {
    let config = TopicConfig {
        write_queue_nums: request.required("writeQueueNums")?,
        perm: request.required("perm")?,
        topic_sys_flag: request.optional("topicSysFlag")?.unwrap_or(0),
        order: request.flag("order")?,
        attributes: attributes(request.get("attributes").unwrap_or_default()),
        ..TopicConfig::new(request.text("topic")?, request.required("readQueueNums")?)
    };
    Ok(config.into())
}

pub(super) fn put(request: &mut Request<'_>) -> Result<()> {
    let put = PutTopics { topics: vec![settings(request)?], shards: request.optional("shards")? };
    request.call(put, |shards| Command::success().field("shards", shards.join(",")))
}

pub(super) fn put_many(request: &mut Request<'_>) -> Result<()> {
    let configs = request.json::<TopicConfigs>()?.topic_config_list;
    request
        .call(PutTopics { topics: configs.into_iter().map(Into::into).collect(), shards: None }, |_| Command::success())
}

/// The model has no queue with a past, so only a mapping whose queues have never moved can be put into it.
fn static_queues(detail: MappingDetail, shard: &str) -> Result<StaticQueues> {
    let MappingDetail { topic, scope, total_queues, bname, epoch, hosted_queues } = detail;
    for (queue, locations) in &hosted_queues {
        let has_never_moved = matches!(
            locations.as_slice(),
            [QueueLocation { generation: 0, logic_offset: 0, start_offset: 0, bname: holder, .. }]
                if *holder == bname || holder == shard
        );
        ensure!(
            has_never_moved,
            Disabled,
            "queue {queue} of the static topic {topic:.200} would move: Ogive does not remap static topics, it only \
             adds queues"
        );
    }
    let queues = hosted_queues.into_keys().map(|queue| (queue, queue)).collect();
    Ok(StaticQueues { topic, scope, total: total_queues, shard: bname, epoch, queues })
}

pub(super) fn put_static(request: &mut Request<'_>) -> Result<()> {
    let settings = settings(request)?;
    let queues = static_queues(request.json()?, request.client.service().shard_name())?;
    request.command(PutStaticTopic { settings, queues })
}

pub(super) fn get(request: &mut Request<'_>) -> Result<()> {
    let bname = request.client.service().shard_name().to_owned();
    request.call(GetTopic { topic: request.text("topic")? }, move |settings| {
        let config = TopicConfig::from(settings);
        // The folder may have been written under another name.
        let mapping_detail =
            config.queue_mapping.clone().map(|mapping| QueueMapping { bname, ..*mapping }.into_detail());
        Command::success().json(&MappedTopicConfig { config, mapping_detail })
    })
}

pub(super) fn system_topics(request: &mut Request<'_>) -> Result<()> {
    request
        .call(ListSystemTopics, |topic_list| Command::success().json(&SystemTopics { topic_list, broker_addr: None }))
}

pub(super) fn delete(request: &mut Request<'_>) -> Result<()> {
    request.call(DeleteTopic { topic: request.text("topic")? }, |_| {
        Command::success().field(table_part::DROPS_TOPICS, true)
    })
}

pub(super) fn purge(request: &mut Request<'_>) -> Result<()> {
    request.call(PurgeTopic { topic: request.text("topic")?, before_ms: request.optional("timestamp")? }, counted)
}
