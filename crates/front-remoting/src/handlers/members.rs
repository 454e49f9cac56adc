//! Heartbeats, who is in which group, and an operator's questions to a member.

use std::collections::BTreeMap;

use ogive_model::{ErrorKind, Result, ensure};
use ogive_node::channel::OwnOffset;
use ogive_node::{ConsumeMode, Consumer, Dialect, Heartbeat, Member, Node, Protocol, StartFrom, Subscription};
use ogive_protocol::body::consume_type::{POP, PULL, PUSH};
use ogive_protocol::body::{self, ConsumerData, MessageModel, Queue, SubscriptionData};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{Command, Header, Language};
use ogive_service::operations::{
    AskMemberOffsets, AskMemberStatus, CheckFilter, ConsumeNow, LeaveGroups, ListMemberIds, ListMembers, ListProducers,
    MemberOffsets, SendHeartbeat,
};

use crate::request::Request;

/// The field in which another node's gRPC endpoint names its client's language.
const GRPC_LANGUAGE: &str = "clientLanguage";
/// The first release, 5.1.0, that has a name for a consumer that pops.
const FIRST_JAVA_WITH_POP: i32 = 433;

const STARTS: [(StartFrom, &str); 3] = [
    (StartFrom::Last, "CONSUME_FROM_LAST_OFFSET"),
    (StartFrom::First, "CONSUME_FROM_FIRST_OFFSET"),
    (StartFrom::Timestamp, "CONSUME_FROM_TIMESTAMP"),
];

pub(super) fn dialect(expression_type: &str) -> Result<Dialect> {
    match expression_type {
        "" | "TAG" => Ok(Dialect::Tags),
        "SQL92" => Ok(Dialect::Sql),
        other => Err(ErrorKind::BadFilter.because(format!("the expression type {other} is neither TAG nor SQL92"))),
    }
}

fn consumer(node: &Node, data: ConsumerData) -> Result<(String, Consumer)> {
    let mut subscriptions = BTreeMap::new();
    for wanted in data.subscription_data_set {
        let subscription = node.subscription(dialect(&wanted.expression_type)?, &wanted.sub_string, wanted.sub_version);
        subscriptions.insert(wanted.topic, subscription);
    }
    let mode = match data.consume_type.as_str() {
        PUSH => ConsumeMode::Push,
        POP => ConsumeMode::Pop,
        _ => ConsumeMode::Pull,
    };
    let start = STARTS.iter().find(|(_, name)| *name == data.consume_from_where);
    let consumer = Consumer {
        mode,
        broadcasting: data.message_model == MessageModel::Broadcasting,
        start: start.map_or(StartFrom::Unspecified, |(start, _)| *start),
        subscriptions,
    };
    Ok((data.group_name, consumer))
}

pub(super) fn heartbeat(request: &mut Request<'_>) -> Result<()> {
    let body: body::Heartbeat = request.json()?;
    let mut consumers = Vec::new();
    if !body.without_sub {
        for data in body.consumer_data_set {
            consumers.push(consumer(request.client.service().node(), data)?);
        }
    }
    let mut heartbeat = Heartbeat {
        client_id: body.client_id,
        language: request.header.language.name(),
        version: request.header.version,
        producers: body.producer_data_set.into_iter().map(|producer| producer.group_name).collect(),
        consumers,
    };
    if let Some(language) = request.get(GRPC_LANGUAGE) {
        heartbeat.language = Language::named(language).name();
        heartbeat.version = 0;
        request.client.session.connection().speaks_for(Protocol::Grpc);
    }
    // Only a client that last spoke to Apache at this address leaves its subscriptions out. This makes it send them.
    let reply = if body.without_sub { Command::success().field("IS_SUB_CHANGE", true) } else { Command::success() };
    request.call(SendHeartbeat(heartbeat), |()| reply)
}

pub(super) fn leave(request: &mut Request<'_>) -> Result<()> {
    request.command(LeaveGroups {
        producer_group: request.optional_text("producerGroup"),
        group: request.optional_text("consumerGroup"),
        client_id: request.optional_text("clientID"),
    })
}

pub(super) fn check_filter(request: &mut Request<'_>) -> Result<()> {
    let data = request.json::<body::FilterCheck>()?.subscription_data;
    request.command(CheckFilter { dialect: dialect(&data.expression_type)?, expression: data.sub_string })
}

pub(super) fn ids(request: &mut Request<'_>) -> Result<()> {
    request.call(ListMemberIds { group: request.text("consumerGroup")? }, |consumer_id_list| {
        Command::success().json(&body::MemberIds { consumer_id_list })
    })
}

/// The tool that asks about members. Java's fail on a word that their release lacks, or show it as null.
#[derive(Clone, Copy)]
struct Asker {
    /// Its release, if it is written in Java.
    java_version: Option<i32>,
}

impl Asker {
    fn of(header: &Header) -> Self {
        Self { java_version: (header.language == Language::JAVA).then_some(header.version) }
    }

    fn language_of(self, member: &Member) -> String {
        let language = Language::named(member.language);
        self.java_version.map_or(language, |version| language.known_to_java(version)).name().into()
    }

    fn mode_of(self, consumer: &Consumer) -> &'static str {
        let knows_pop = self.java_version.is_none_or(|version| version >= FIRST_JAVA_WITH_POP);
        match consumer.mode {
            ConsumeMode::Pop if knows_pop => POP,
            ConsumeMode::Pop | ConsumeMode::Push => PUSH,
            ConsumeMode::Pull => PULL,
        }
    }

    fn connection_of(self, member: &Member) -> body::Connection {
        body::Connection {
            client_id: member.client_id.clone(),
            client_addr: member.connection.address().to_string(),
            language: self.language_of(member),
            version: member.version,
        }
    }
}

fn describe_subscription(topic: &str, subscription: &Subscription) -> SubscriptionData {
    let expression = &subscription.expression;
    let is_sql = subscription.dialect == Dialect::Sql;
    let lists_tags = !is_sql && expression != "*";
    let tags = expression.split("||").map(str::trim).filter(|tag| lists_tags && !tag.is_empty());
    SubscriptionData {
        topic: topic.into(),
        sub_string: expression.clone(),
        expression_type: if is_sql { "SQL92" } else { "TAG" }.into(),
        sub_version: subscription.version,
        tags_set: tags.map(String::from).collect(),
        code_set: Vec::new(),
    }
}

fn describe_group(group: &str, members: &[Member], asker: Asker) -> Command {
    let senior = members.iter().find(|member| member.refusal.is_none());
    let Some(senior) = senior.and_then(|senior| senior.consumer.as_ref()) else {
        return Command::new(reply::CONSUMER_OFFLINE).remark(format!("group {group} is not online"));
    };
    // The table has one filter for each topic, which is that of the topic's longest-standing reader.
    let mut subscription_table = BTreeMap::new();
    for (topic, subscription) in members.iter().flat_map(|member| &member.consumer).flat_map(|own| &own.subscriptions) {
        subscription_table.entry(topic.clone()).or_insert_with(|| describe_subscription(topic, subscription));
    }
    // Tools need a word here, and this one is the clients' default.
    let start = if senior.start == StartFrom::Unspecified { StartFrom::Last } else { senior.start };
    let start = STARTS.iter().filter(|(known, _)| *known == start).map(|(_, name)| *name);
    Command::success().json(&body::ConsumerConnections {
        connection_set: members.iter().map(|member| asker.connection_of(member)).collect(),
        subscription_table,
        consume_type: asker.mode_of(senior).into(),
        message_model: if senior.broadcasting { MessageModel::Broadcasting } else { MessageModel::Clustering },
        consume_from_where: start.collect(),
    })
}

pub(super) fn consumer_connections(request: &mut Request<'_>) -> Result<()> {
    let group = request.text("consumerGroup")?;
    let asker = Asker::of(request.header);
    request.call(ListMembers { group: group.clone() }, move |members| describe_group(&group, &members, asker))
}

pub(super) fn producer_connections(request: &mut Request<'_>) -> Result<()> {
    let group = request.text("producerGroup")?;
    let asker = Asker::of(request.header);
    request.try_call(ListProducers { producer_group: Some(group.clone()) }, move |producers| {
        ensure!(!producers.is_empty(), Failed, "producer group {group} is not online");
        let connection_set = producers.iter().map(|producer| asker.connection_of(&producer.member)).collect();
        Ok(Command::success().json(&body::ProducerConnections { connection_set }))
    })
}

pub(super) fn all_producers(request: &mut Request<'_>) -> Result<()> {
    let asker = Asker::of(request.header);
    request.call(ListProducers { producer_group: None }, move |producers| {
        let mut all = body::Producers::default();
        for producer in producers {
            all.data.entry(producer.producer_group).or_default().push(body::ProducerInfo {
                remote_ip: producer.member.connection.address().to_string(),
                language: asker.language_of(&producer.member),
                client_id: producer.member.client_id,
                version: producer.member.version,
                last_update_timestamp: producer.heard_ms,
            });
        }
        Command::success().json(&all)
    })
}

pub(super) fn status(request: &mut Request<'_>) -> Result<()> {
    let ask = AskMemberStatus {
        group: request.text("consumerGroup")?,
        client_id: request.text("clientId")?,
        with_stacks: request.flag("jstackEnable")?,
    };
    request.call(ask, |status| Command::success().body(status))
}

pub(super) fn consume_now(request: &mut Request<'_>) -> Result<()> {
    let consume = ConsumeNow {
        id: request.required("msgId")?,
        group: request.text("consumerGroup")?,
        client_id: request.text("clientId")?,
    };
    request.call(consume, |result| Command::success().body(result))
}

/// Asks the member that `clientAddr` names, or all. One that does not answer is left out, as the remark says.
pub(super) fn offsets(request: &mut Request<'_>) -> Result<()> {
    let ask = AskMemberOffsets {
        group: request.text("group")?,
        topic: request.text("topic")?,
        client_id: request.optional_text("clientAddr").filter(|id| !id.trim().is_empty()),
    };
    request.call(ask, |MemberOffsets { answered, failures }| {
        let count = answered.len();
        let entry =
            |own: OwnOffset| (Queue { broker_name: own.shard, queue_id: own.queue, topic: own.topic }, own.offset);
        let by_member = answered.into_iter().map(|(id, offsets)| (id, offsets.into_iter().map(entry).collect()));
        let reply = Command::success().json(&body::MemberOffsets { consumer_table: by_member.collect() });
        match failures.last() {
            Some(failure) => reply.remark(format!("only {count} of {} members: {failure}", count + failures.len())),
            None => reply,
        }
    })
}
