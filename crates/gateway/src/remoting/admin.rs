//! Creating, changing, listing and deleting topics and groups.

use std::collections::BTreeMap;

use ogive_protocol::body::{DataVersion, GroupConfigs, GroupTable, TopicConfig, TopicConfigs, TopicTable};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::{Answer, Context};

/// Reads `+name=value,-name`.
fn attributes(text: &str) -> BTreeMap<String, String> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

fn data_version(context: &Context) -> DataVersion {
    DataVersion { counter: context.broker.committed() as i64, state_version: 0, timestamp: context.broker.now_ms() }
}

pub(super) async fn put_topic(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let config = TopicConfig {
        write_queue_nums: fields.required("writeQueueNums")?,
        perm: fields.required("perm")?,
        topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
        order: fields.optional("order")?.unwrap_or(false),
        attributes: attributes(fields.get("attributes").unwrap_or_default()),
        ..TopicConfig::new(fields.text("topic")?, fields.required("readQueueNums")?)
    };
    context.broker.put_topic(config).await?;
    Ok(Command::success())
}

pub(super) async fn put_topics(context: &Context, request: &Command) -> Answer {
    let configs = json::from_slice::<TopicConfigs>(&request.body)?.topic_config_list;
    for pending in configs.into_iter().map(|config| context.broker.put_topic(config)).collect::<Vec<_>>() {
        pending.await?;
    }
    Ok(Command::success())
}

pub(super) async fn delete_topic(context: &Context, request: &Command) -> Answer {
    context.broker.delete_topic(request.header.fields.text("topic")?.into()).await?;
    Ok(Command::success())
}

pub(super) async fn topic(context: &Context, request: &Command) -> Answer {
    Ok(Command::success().json(&context.broker.topic(request.header.fields.text("topic")?)?))
}

pub(super) async fn topics(context: &Context, _: &Command) -> Answer {
    let topic_config_table =
        context.broker.topics().into_iter().map(|topic| (topic.topic_name.clone(), topic)).collect();
    Ok(Command::success().json(&TopicTable { data_version: data_version(context), topic_config_table }))
}

pub(super) async fn put_group(context: &Context, request: &Command) -> Answer {
    context.broker.put_group(json::from_slice(&request.body)?)?.await?;
    Ok(Command::success())
}

pub(super) async fn put_groups(context: &Context, request: &Command) -> Answer {
    let configs = json::from_slice::<GroupConfigs>(&request.body)?.group_config_list;
    for pending in configs.into_iter().map(|config| context.broker.put_group(config)).collect::<Vec<_>>() {
        pending?.await?;
    }
    Ok(Command::success())
}

pub(super) async fn delete_group(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    context
        .broker
        .delete_group(fields.text("groupName")?.into(), fields.optional("cleanOffset")?.unwrap_or(false))
        .await?;
    Ok(Command::success())
}

pub(super) async fn group(context: &Context, request: &Command) -> Answer {
    Ok(Command::success().json(&context.broker.group(request.header.fields.text("group")?)?))
}

pub(super) async fn groups(context: &Context, _: &Command) -> Answer {
    let subscription_group_table =
        context.broker.groups().into_iter().map(|group| (group.group_name.clone(), group)).collect();
    Ok(Command::success().json(&GroupTable {
        data_version: data_version(context),
        subscription_group_table,
        ..GroupTable::default()
    }))
}
