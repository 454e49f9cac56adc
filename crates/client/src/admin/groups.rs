//! Consumer groups: their settings, members, progress and function filters, and moving them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ogive_model::Offset;
use ogive_model::attribute::FUNCTION_PREFIX;
use ogive_model::name::{self, TOOLS_GROUP};
use ogive_protocol::body::{ConsumerConnections, GroupProgress, GroupTable, QueueProgress, page};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::json;

use super::{Admin, Broker, Connection, GroupConfig, attribute_changes, by_name, existing};
use crate::consumer::Fetch;
use crate::error::absent_on;
use crate::routing::{about_queue, request};
use crate::{Error, Filter, Position, Queue, Result, offset_or_zero, time};

/// How far a group has read a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The queue.
    pub queue: Queue,
    /// The offset from which the group would go on. It is 0 if the group has none.
    pub committed: u64,
    /// The offset that the queue's next message will have.
    pub end: u64,
}

impl Progress {
    fn new(queue: Queue, progress: &QueueProgress) -> Self {
        let committed = offset_or_zero(progress.consumer_offset).0;
        let end = offset_or_zero(progress.broker_offset).0;
        Self { queue, committed, end }
    }

    /// How many messages lie between the two.
    pub fn lag(&self) -> u64 {
        self.end.saturating_sub(self.committed)
    }
}

/// One queue's part in a reset.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// The queue.
    pub queue: Queue,
    /// The group's offset when the move was planned.
    pub from: u64,
    /// Its new offset.
    pub to: u64,
    position: Position,
}

impl Admin {
    /// Every group, the brokers' own too, with its settings on each broker.
    pub async fn groups(&self) -> Result<BTreeMap<String, BTreeMap<String, GroupConfig>>> {
        let tables = self.gather_pages::<GroupTable>(&request(code::ALL_GROUPS), &[]).await?;
        Ok(by_name(tables.into_iter().map(|(broker, table)| (broker, table.subscription_group_table))))
    }

    /// A group's settings on each broker that has it.
    pub async fn group(&self, group: &str) -> Result<BTreeMap<String, GroupConfig>> {
        let configs = existing(self.group_configs(group).await?);
        if configs.is_empty() { Err(Error::NoGroup(group.into())) } else { Ok(configs) }
    }

    /// Each master that answers, with the group's settings if it has it.
    async fn group_configs(&self, group: &str) -> Result<Vec<(Broker, Option<GroupConfig>)>> {
        // Apache creates a group that it is asked about by name, so this asks for its whole table.
        let question = request(code::ALL_GROUPS).field(page::ONLY, group);
        let mut configs = Vec::new();
        for (broker, reply) in self.ask_all(&question, &[]).await? {
            let mut table = json::from_slice::<GroupTable>(&reply.body)?.subscription_group_table;
            configs.push((broker, table.remove(group)));
        }
        Ok(configs)
    }

    /// Changes a group's settings on every broker. One that lacks it starts from another's, or else from the defaults.
    pub async fn update_group(&self, group: &str, change: impl Fn(&mut GroupConfig)) -> Result<()> {
        name::check_group(group).map_err(Error::invalid)?;
        let admin = self.surveyed().await?;
        let mut configs = admin.group_configs(group).await?;
        if admin.recent_survey().await?.is_joined() {
            // A group that its first member has just made may not be on every shard yet.
            configs.sort_by_key(|(_, config)| config.is_none());
            admin.keep_one_joined(&mut configs, |(broker, _)| broker).await?;
        }
        let template = configs.iter().find_map(|(_, config)| config.clone()).unwrap_or_else(|| GroupConfig::new(group));

        let mut requests = Vec::new();
        for (broker, old) in configs {
            let mut new = old.clone().unwrap_or_else(|| template.clone());
            change(&mut new);
            let old_attributes = old.map_or_else(BTreeMap::new, |old| old.attributes);
            new.attributes = attribute_changes(&old_attributes, &new.attributes);
            requests.push((broker, request(code::PUT_GROUP).json(&new)));
        }
        self.tell_each(requests).await?;
        Ok(())
    }

    /// Deletes a group with its offsets, its retries and its dead letters. Members that are online create it again.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        name::check_group(group).map_err(Error::invalid)?;
        let delete = request(code::DELETE_GROUP).field("groupName", group).field("cleanOffset", true);
        self.ask_all(&delete, &[]).await?;
        self.delete_topic(&name::retry_topic(group)).await?;
        self.delete_topic(&name::dead_letter_topic(group)).await
    }

    /// The members that are online.
    pub async fn members(&self, group: &str) -> Result<Vec<Connection>> {
        let question = request(code::CONSUMER_CONNECTIONS).field("consumerGroup", group);
        let brokers = self.gather::<ConsumerConnections>(&question, &[reply::CONSUMER_OFFLINE]).await?;
        // A member is connected to several brokers, and is listed once.
        let mut members = BTreeMap::new();
        for member in brokers.into_values().flat_map(|group| group.connection_set) {
            members.insert(member.client_id.clone(), member);
        }
        Ok(members.into_values().collect())
    }

    /// How far a group has read each queue of one topic, or of every topic in which it has an offset.
    pub async fn progress(&self, group: &str, topic: Option<&str>) -> Result<Vec<Progress>> {
        let mut question = request(code::GROUP_PROGRESS).field("consumerGroup", group);
        if let Some(topic) = topic {
            question = question.field("topic", topic);
        }
        let pages = self.gather_pages::<GroupProgress>(&question, &[reply::NO_TOPIC, reply::NO_GROUP]).await?;

        let queues = pages.into_iter().flat_map(|(_, page)| page.offset_table.0);
        let mut progress: Vec<_> = queues.map(|(queue, progress)| Progress::new(queue, &progress)).collect();
        progress.sort_by(|a, b| a.queue.topic.cmp(&b.queue.topic));
        Ok(progress)
    }

    /// When the oldest message that a group has yet to read in a queue was stored.
    pub async fn waiting_since(&self, progress: &Progress) -> Result<Option<SystemTime>> {
        let queue = &Arc::new(progress.queue.clone());
        let mut offset = Offset(progress.committed);
        // The second try is for an offset whose message is no longer kept.
        for _ in 0..2 {
            if offset >= Offset(progress.end) {
                break;
            }
            let route = self.routes().get(&queue.topic).await?;
            let fetch =
                Fetch { group: TOOLS_GROUP, queue, filter: &Filter::all(), offset, count: 1, hold: Duration::ZERO };
            let fetched = fetch.send(&self.routes().connections, route.master(&queue.broker_name)?).await?;
            match fetched.messages.first() {
                Some(message) => return Ok(Some(message.stored_at())),
                None => offset = fetched.next,
            }
        }
        Ok(None)
    }

    /// Works out where a group would be in each queue of a topic if it were moved to `position`. It changes nothing.
    pub async fn plan_reset(&self, group: &str, topic: &str, position: Position) -> Result<Vec<Move>> {
        let extents = self.extents(topic).await?;
        let progress = self.progress(group, Some(topic)).await?;
        let committed: BTreeMap<_, _> = progress.into_iter().map(|at| (at.queue, at.committed)).collect();

        let mut moves = Vec::new();
        for extent in extents {
            // A broker that lacks the group tells of no progress, and has nothing to move.
            let Some(committed) = committed.get(&extent.queue) else { continue };
            let target = position.resolve(self.routes(), &extent.queue).await?;
            let within_queue = |offset: u64| offset.max(extent.first).min(extent.end);
            let from = within_queue(*committed);
            let to = within_queue(target.0);
            moves.push(Move { queue: extent.queue, from, to, position });
        }
        Ok(moves)
    }

    /// Carries out one move of a plan, whether the group is online or not. A move forward skips messages.
    pub async fn reset(&self, group: &str, step: &Move) -> Result<()> {
        let route = self.routes().get(&step.queue.topic).await?;
        let master = route.master(&step.queue.broker_name)?;

        // RocketMQ 4 goes by the time alone, and has the members move themselves.
        let time_ms = match step.position {
            Position::First => 0,
            Position::Time(time) => time::to_ms(time),
            Position::End | Position::Offset(_) => -1,
        };
        let reset = about_queue(&step.queue, request(code::RESET_OFFSETS))
            .field("group", group)
            .field("offset", step.to)
            .field("timestamp", time_ms)
            .field("isForce", step.to > step.from);
        let reply = absent_on(&[reply::CONSUMER_OFFLINE], self.call_at(master, &reset).await)?;

        let is_offline = reply.is_none();
        if is_offline {
            let commit = about_queue(&step.queue, request(code::COMMIT_OFFSET))
                .field("consumerGroup", group)
                .field("commitOffset", step.to);
            self.call_at(master, &commit).await?;
        }
        Ok(())
    }

    /// Has the brokers pass a group only those messages of a topic that a WebAssembly module keeps, or with `None` all
    /// again. Only Ogive has function filters.
    pub async fn set_function_filter(&self, group: &str, topic: &str, module: Option<&[u8]>) -> Result<()> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let statuses = self.on_masters(|master| async move { self.broker_status(&master).await }).await?;
        for (broker, status) in statuses {
            if !status.contains_key("ogiveVersion") {
                return Err(Error::Unsupported { server: broker.address });
            }
        }

        let attribute = format!("{FUNCTION_PREFIX}{topic}");
        let change = |config: &mut GroupConfig| {
            match module {
                Some(module) => config.attributes.insert(attribute.clone(), STANDARD_NO_PAD.encode(module)),
                None => config.attributes.remove(&attribute),
            };
        };
        self.update_group(group, change).await
    }

    /// The modules of all function filters, by group and topic.
    pub async fn function_filters(&self) -> Result<BTreeMap<(String, String), Vec<u8>>> {
        let mut filters = BTreeMap::new();
        for config in self.groups().await?.into_values().flat_map(BTreeMap::into_values) {
            for (name, module) in &config.attributes {
                let Some(topic) = name.strip_prefix(FUNCTION_PREFIX) else { continue };
                let module = STANDARD_NO_PAD.decode(module.trim_end_matches('='));
                let module = module.map_err(|cause| Error::Malformed(format!("{name}: {cause}")))?;
                filters.insert((config.group_name.clone(), topic.into()), module);
            }
        }
        Ok(filters)
    }
}
