//! Heartbeats, and who is in which group.

use std::collections::BTreeMap;

use ogive_broker::{Cause, Consumer, Dialect, Heartbeat, Member, Result, Subscription};
use ogive_protocol::body::consume_type::{POP, PULL, PUSH};
use ogive_protocol::body::{self, Connection, ConsumerData, MessageModel, SubscriptionData};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{Command, Header, Language};
use ogive_protocol::json;

use super::{Answer, Context};

/// The field in which a proxy names its client's language.
pub(crate) const LANGUAGE: &str = "clientLanguage";
/// The first release, 5.1.0, that has a name for a consumer that pops.
const FIRST_JAVA_WITH_POP: i32 = 433;

pub(super) fn dialect(expression_type: &str) -> Result<Dialect> {
    match expression_type {
        "" | "TAG" => Ok(Dialect::Tags),
        "SQL92" => Ok(Dialect::Sql),
        other => Err(Cause::BadFilter.because(format!("the expression type {other} is neither TAG nor SQL92"))),
    }
}

fn consumer(context: &Context, data: ConsumerData) -> Result<(String, Consumer)> {
    let subscriptions = data.subscription_data_set.into_iter().map(|data| {
        Ok((
            data.topic,
            context.broker.subscription(dialect(&data.expression_type)?, &data.sub_string, data.sub_version),
        ))
    });
    let consumer = Consumer {
        push: data.consume_type == PUSH,
        broadcasting: data.message_model == MessageModel::Broadcasting,
        pops: data.consume_type == POP,
        start: data.consume_from_where,
        subscriptions: subscriptions.collect::<Result<_>>()?,
    };
    Ok((data.group_name, consumer))
}

pub(super) async fn heartbeat(context: &Context, request: &Command) -> Answer {
    let body: body::Heartbeat = json::from_slice(&request.body)?;
    let consumers = body.consumer_data_set.into_iter().filter(|_| !body.without_sub);
    let heartbeat = Heartbeat {
        client_id: body.client_id,
        language: request.header.fields.get(LANGUAGE).map_or(request.header.language, Language::named).name(),
        version: if request.header.fields.get(LANGUAGE).is_some() { 0 } else { request.header.version },
        producers: body.producer_data_set.into_iter().map(|producer| producer.group_name).collect(),
        consumers: consumers.map(|data| consumer(context, data)).collect::<Result<_>>()?,
    };
    super::forward::keep_leases(context);
    // A connection that has closed has left its groups, and must not join them again.
    if !context.peer.is_closed()
        && let Some(new_groups) = context.broker.heartbeat(&context.client, heartbeat)?
    {
        // The client has joined even if nothing can be written, and its next heartbeat tries again.
        _ = new_groups.await;
    }
    // Only a client that last spoke to Apache at this address leaves its subscriptions out. This makes it send them.
    Ok(if body.without_sub { Command::success().field("IS_SUB_CHANGE", true) } else { Command::success() })
}

pub(super) async fn leave(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    context.broker.leave(&context.client, fields.get("producerGroup"), fields.get("consumerGroup"));
    Ok(Command::success())
}

pub(super) async fn member_ids(context: &Context, request: &Command) -> Answer {
    let group = request.header.fields.text("consumerGroup")?;
    match context.broker.member_ids(&context.client, group)? {
        ids if ids.is_empty() => Err(Cause::Failed.because(format!("group {group} has no members"))),
        consumer_id_list => Ok(Command::success().json(&body::MemberIds { consumer_id_list })),
    }
}

pub(super) async fn check_filter(context: &Context, request: &Command) -> Answer {
    let data = json::from_slice::<body::FilterCheck>(&request.body)?.subscription_data;
    context.broker.selector(dialect(&data.expression_type)?, &data.sub_string)?;
    Ok(Command::success())
}

/// A member's language in a word that the asker knows. Java's tools fail on any other, or show it as null.
fn language(member: &Member, asker: &Header) -> String {
    let language = Language::named(member.language);
    let known = if asker.language == Language::JAVA { language.known_to_java(asker.version) } else { language };
    known.name().into()
}

fn connections(members: &[Member], asker: &Header) -> Vec<Connection> {
    let connection = |member: &Member| Connection {
        client_id: member.client_id.clone(),
        client_addr: member.client.link.address().to_string(),
        language: language(member, asker),
        version: member.version,
    };
    members.iter().map(connection).collect()
}

fn describe((topic, subscription): (&String, &Subscription)) -> (String, SubscriptionData) {
    let (expression, is_sql) = (&subscription.expression, subscription.dialect == Dialect::Sql);
    let tags = expression.split("||").map(str::trim).filter(|tag| !is_sql && !tag.is_empty() && expression != "*");
    let data = SubscriptionData {
        topic: topic.clone(),
        sub_string: expression.clone(),
        expression_type: if is_sql { "SQL92" } else { "TAG" }.into(),
        sub_version: subscription.version,
        tags_set: tags.map(String::from).collect(),
        code_set: Vec::new(),
    };
    (topic.clone(), data)
}

fn mode(consumer: &Consumer, asker: &Header) -> &'static str {
    let knows_pop = asker.language != Language::JAVA || asker.version >= FIRST_JAVA_WITH_POP;
    match consumer {
        Consumer { pops: true, .. } if knows_pop => POP,
        Consumer { pops: true, .. } | Consumer { push: true, .. } => PUSH,
        _ => PULL,
    }
}

pub(super) async fn consumer_connections(context: &Context, request: &Command) -> Answer {
    let group = request.header.fields.text("consumerGroup")?;
    let members = context.broker.consumers(group);
    let Some(senior) =
        members.iter().find(|member| member.refusal.is_none()).and_then(|senior| senior.consumer.as_ref())
    else {
        return Ok(Command::new(reply::CONSUMER_OFFLINE).remark(format!("group {group} is not online")));
    };
    // The table has one filter for each topic. The later entry counts, which is that of the longest-standing reader.
    let consumers = members.iter().rev().filter_map(|member| member.consumer.as_ref());
    let subscriptions: BTreeMap<_, _> = consumers.flat_map(|consumer| &consumer.subscriptions).collect();
    Ok(Command::success().json(&body::ConsumerConnections {
        connection_set: connections(&members, &request.header),
        subscription_table: subscriptions.into_iter().map(describe).collect(),
        consume_type: mode(senior, &request.header).into(),
        message_model: if senior.broadcasting { MessageModel::Broadcasting } else { MessageModel::Clustering },
        consume_from_where: senior.start.clone(),
    }))
}

pub(super) async fn all_producers(context: &Context, request: &Command) -> Answer {
    let mut producers = body::Producers::default();
    for (group, member, silence) in context.broker.all_producers() {
        producers.data.entry(group).or_default().push(body::ProducerInfo {
            remote_ip: member.client.link.address().to_string(),
            language: language(&member, &request.header),
            client_id: member.client_id,
            version: member.version,
            last_update_timestamp: context.broker.now_ms() - silence.as_millis() as i64,
        });
    }
    Ok(Command::success().json(&producers))
}

pub(super) async fn producer_connections(context: &Context, request: &Command) -> Answer {
    let group = request.header.fields.text("producerGroup")?;
    match connections(&context.broker.producers(group), &request.header) {
        none if none.is_empty() => Err(Cause::Failed.because(format!("producer group {group} is not online"))),
        connection_set => Ok(Command::success().json(&body::ProducerConnections { connection_set })),
    }
}
