//! The figures that a monitoring system collects. Nothing is kept for it: a scrape reads what the shard knows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_broker::{Amount, GroupConsumption, PopCounts, Stats, TopicCounts};
use ogive_model::access::Resource;
use ogive_model::message::MessageType;
use ogive_model::{Result, name};
use ogive_node::{Member, Protocol};
use tokio::sync::OwnedSemaphorePermit;

use super::progress::age_or_zero;
use crate::health::ReplicaStatus;
use crate::{Call, Operation, Service, Viewer};

/// Gives this node's figures, without those of the topics and groups that the caller may not know.
#[derive(Debug, Clone, Copy)]
pub struct GetMetrics;

/// A node's figures. They can be large, so the next scrape waits until these are dropped.
pub struct Metrics {
    /// The topics that have been used since the node started, or have open transactions.
    pub topics: Vec<TopicMetrics>,
    /// Each group that has a dead-letter topic, with the number of its dead letters.
    pub dead_letters: Vec<(String, u64)>,
    /// What groups have done since the node started.
    pub deliveries: Vec<DeliveryMetrics>,
    /// Only a leader has any, so that a sum over a shard's replicas counts each backlog once.
    pub backlogs: Vec<BacklogMetrics>,
    /// The messages in flight of all groups that pop.
    pub leased: u64,
    /// How many connections there are of each kind.
    pub clients: Vec<(ClientKind, usize)>,
    /// The shard's replicas, if this node leads.
    pub replicas: Vec<ReplicaStatus>,
    /// Whether this node leads.
    pub leads: bool,
    /// Whether its disk takes sends.
    pub accepts_sends: bool,
    /// Nothing if the log's figures could not be read.
    pub log: Option<LogMetrics>,
    _turn: OwnedSemaphorePermit,
}

/// What has gone into a topic.
pub struct TopicMetrics {
    /// The topic.
    pub topic: String,
    /// Whether it belongs to the broker.
    pub is_system: bool,
    /// The type that its `message.type` names.
    pub message_type: Option<MessageType>,
    /// What has gone into it since the node started.
    pub counts: TopicCounts,
    /// How many of its transactions are open.
    pub undecided: u64,
}

/// A group as a reader of one topic.
pub struct Reader {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Whether either belongs to the broker or to its tools.
    pub is_system: bool,
}

/// What a group has done with a topic since the node started.
pub struct DeliveryMetrics {
    /// The group and the topic.
    pub reader: Reader,
    /// All that it was given.
    pub delivered: Amount,
    /// How many messages became its dead letters.
    pub dead: u64,
    /// What it has done with leases.
    pub popped: PopCounts,
}

/// What a group has yet to consume of a topic.
pub struct BacklogMetrics {
    /// The group and the topic.
    pub reader: Reader,
    /// The messages that are not consumed.
    pub lag: u64,
    /// Those of them that consumers have been given.
    pub in_flight: u64,
    /// The age of the oldest message that is not consumed.
    pub lag_age: Duration,
    /// The age of the oldest message that has not been delivered.
    pub undelivered_age: Duration,
}

/// What tells clients apart in the metrics.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientKind {
    /// A consumer's group, and the [name](ogive_node::ConsumeMode::name) of its mode. A producer has nothing here.
    pub consumes: Option<(String, &'static str)>,
    /// Its programming language.
    pub language: &'static str,
    /// Its release, as an ordinal.
    pub version: i32,
    /// The protocol of its connection.
    pub protocol: Protocol,
}

/// The figures of the log and of its timers.
pub struct LogMetrics {
    /// What the shard holds and has done.
    pub stats: Stats,
    /// The age of the oldest stored message.
    pub oldest_age: Duration,
    /// How many timers are overdue, up to 10,000.
    pub overdue_timers: usize,
    /// How long the earliest of them is overdue.
    pub overdue_by: Duration,
}

impl Operation for GetMetrics {
    type Reply = Metrics;

    async fn run(self, call: &Call) -> Result<Metrics> {
        let service = call.service().clone();
        let viewer = call.viewer();
        let turn = service.scrape_turn().await;
        let gather = move || {
            let system_topics = service.shard().topics().system_names();
            Scrape { service: &service, viewer, system_topics }.gather(turn)
        };
        call.node().threads().run_blocking(gather).await
    }
}

struct Scrape<'a> {
    service: &'a Service,
    viewer: Viewer,
    system_topics: Vec<String>,
}

impl Scrape<'_> {
    /// It may wait for the disk.
    fn gather(&self, turn: OwnedSemaphorePermit) -> Metrics {
        let mut metrics = Metrics {
            topics: Vec::new(),
            dead_letters: Vec::new(),
            deliveries: self.deliveries(),
            backlogs: Vec::new(),
            leased: 0,
            clients: self.clients(),
            replicas: Vec::new(),
            leads: self.service.leads(),
            accepts_sends: self.service.write_fault().is_none(),
            log: self.log().ok(),
            _turn: turn,
        };
        self.add_topics(&mut metrics);
        if metrics.leads {
            self.add_backlogs(&mut metrics);
            metrics.replicas = self.service.replicas();
        }
        metrics
    }

    fn add_topics(&self, metrics: &mut Metrics) {
        let stats = self.service.shard().stats();
        let undecided_by_topic = stats.undecided_by_topic();
        for report in stats.topic_reports(None) {
            let topic = &report.settings.name;
            if let Some(group) = topic.strip_prefix(name::DEAD_LETTER_PREFIX)
                && self.viewer.knows(Resource::Group(group))
            {
                metrics.dead_letters.push((group.into(), report.messages));
            }

            let undecided = undecided_by_topic.get(topic).copied().unwrap_or(0);
            let TopicCounts { plain, delayed, half, fired, committed, rolled_back, .. } = report.counts;
            let is_used = plain.count + delayed.count + half.count + fired + committed + rolled_back + undecided > 0;
            if is_used && self.viewer.knows(Resource::Topic(topic)) {
                metrics.topics.push(TopicMetrics {
                    is_system: self.system_topics.contains(topic),
                    message_type: report.settings.message_type(),
                    counts: report.counts,
                    undecided,
                    topic: report.settings.name,
                });
            }
        }
    }

    /// Nothing if the viewer may not know both.
    fn reader(&self, group: String, topic: String) -> Option<Reader> {
        if !self.viewer.knows(Resource::Group(&group)) || !self.viewer.knows(Resource::Topic(&topic)) {
            return None;
        }
        let is_system = name::is_of_tools(&group) || self.system_topics.contains(&topic);
        Some(Reader { group, topic, is_system })
    }

    fn deliveries(&self) -> Vec<DeliveryMetrics> {
        let mut deliveries = Vec::new();
        for GroupConsumption { group, topic, consumption } in self.service.shard().stats().consumptions() {
            if let Some(reader) = self.reader(group, topic) {
                let delivered = consumption.pulled.total;
                deliveries.push(DeliveryMetrics {
                    reader,
                    delivered,
                    dead: consumption.dead,
                    popped: consumption.popped,
                });
            }
        }
        deliveries
    }

    fn add_backlogs(&self, metrics: &mut Metrics) {
        let backlogs = self.service.shard().backlogs();
        for mut backlog in backlogs.list(None, None) {
            if backlog.pops {
                metrics.leased += backlog.in_flight();
            }
            let Some(reader) = self.reader(backlog.group.clone(), backlog.topic.clone()) else { continue };
            backlogs.read_times(&mut backlog);
            let undelivered_ms = backlog.queues.iter().filter_map(|queue| queue.next_ms).min();
            metrics.backlogs.push(BacklogMetrics {
                reader,
                lag: backlog.lag(),
                in_flight: backlog.in_flight(),
                lag_age: age_or_zero(self.service, backlog.oldest_ms()),
                undelivered_age: age_or_zero(self.service, undelivered_ms),
            });
        }
    }

    fn clients(&self) -> Vec<(ClientKind, usize)> {
        let mut sockets = BTreeMap::<_, BTreeSet<_>>::new();
        let mut count = |member: &Member, consumes| {
            let protocol = member.connection.protocol();
            let kind = ClientKind { consumes, language: member.language, version: member.version, protocol };
            sockets.entry(kind).or_default().insert(member.connection.address());
        };

        let members = self.service.members();
        for (_, producer) in members.all_producers() {
            count(&producer, None);
        }
        for group in self.service.shard().groups().names() {
            if !self.viewer.knows(Resource::Group(&group)) {
                continue;
            }
            for member in members.consumers(&group) {
                if let Some(consumer) = &member.consumer {
                    count(&member, Some((group.clone(), consumer.mode.name())));
                }
            }
        }
        sockets.into_iter().map(|(kind, addresses)| (kind, addresses.len())).collect()
    }

    fn log(&self) -> Result<LogMetrics> {
        let stats = self.service.shard().stats().get()?;
        let overdue = self.service.shard().timers().overdue()?;
        Ok(LogMetrics {
            oldest_age: age_or_zero(self.service, stats.totals.earliest_ms),
            overdue_timers: overdue.count,
            overdue_by: age_or_zero(self.service, overdue.first_due_ms),
            stats,
        })
    }
}
