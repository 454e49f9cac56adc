//! Creating, changing, showing and deleting topics and groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_broker::{Result, Viewer};
use ogive_protocol::body::{GroupConfigs, MappedTopicConfig, QueueMapping, TopicConfig, TopicConfigs, table_part};
use ogive_protocol::frame::{Command, Fields};
use ogive_protocol::json;

use super::{Answer, Context, forward};

/// Reads `+name=value,-name`.
fn attributes(text: &str) -> BTreeMap<String, String> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

fn described_topic(fields: &Fields) -> Result<TopicConfig> {
    Ok(TopicConfig {
        write_queue_nums: fields.required("writeQueueNums")?,
        perm: fields.required("perm")?,
        topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
        order: fields.optional("order")?.unwrap_or(false),
        attributes: attributes(fields.get("attributes").unwrap_or_default()),
        ..TopicConfig::new(fields.text("topic")?, fields.required("readQueueNums")?)
    })
}

pub(super) async fn put_topic(context: &Context, request: &Command) -> Answer {
    context.broker.put_topic(described_topic(&request.header.fields)?).await?;
    Ok(Command::success())
}

/// Programs ask for the route right afterwards, so the answer waits for the name servers.
pub(super) async fn put_static_topic(context: &Context, request: &Command) -> Answer {
    let config = described_topic(&request.header.fields)?;
    context.broker.put_static_topic(config, json::from_slice(&request.body)?)?.await?;
    if let Some(registrar) = context.gateway.registrar.get() {
        registrar.settle().await;
    }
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
    if let Some(registrar) = context.gateway.registrar.get() {
        registrar.settle().await;
    }
    Ok(Command::success().field(table_part::DROPS_TOPICS, true))
}

pub(super) async fn topic(context: &Context, request: &Command) -> Answer {
    let config = context.broker.topic(request.header.fields.text("topic")?)?;
    let bname = context.broker.settings().name.clone();
    let mapping_detail = config.queue_mapping.clone().map(|mapping| QueueMapping { bname, ..*mapping }.into_detail());
    Ok(Command::success().json(&MappedTopicConfig { config, mapping_detail }))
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

/// Apache's proxy asks this before it lets a consumer start, so it counts as a group's first use, unless the caller may
/// only look. Ogive's own tools look a group up in the list of all groups, which creates none.
pub(super) async fn group(context: &Arc<Context>, request: &Command, viewer: &Viewer) -> Answer {
    let name = request.header.fields.text("group")?;
    let config = match context.broker.group(name) {
        Ok(config) => config,
        Err(missing) if !viewer.may_join(name) => return Err(missing),
        Err(_) if forward::follows(context) => return forward::pass_on(context, request.clone(), None).await,
        Err(_) => context.broker.ensure_group(name.into()).await?,
    };
    Ok(Command::success().json(&config))
}
