//! Creating, changing, showing and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use ogive_broker::{Shard, Width};
use ogive_cluster::ShardQueues;
use ogive_model::access::Resource;
use ogive_model::{ErrorKind, Permission, Position, Result, StaticQueues, TopicSettings, attribute, ensure};

use crate::{Call, Operation, Service};

/// Gives a topic's queues on every shard, sorted by shard, for clients that leave it to a broker to find out.
#[derive(Debug, Clone)]
pub struct GetRoute {
    /// The topic.
    pub topic: String,
}

impl Operation for GetRoute {
    type Reply = Vec<ShardQueues>;

    async fn run(self, call: &Call) -> Result<Vec<ShardQueues>> {
        route_of(call.service(), &self.topic).await
    }
}

/// What a name server says. This node knows its own shard's queues sooner, and without one.
pub(super) async fn route_of(service: &Service, topic: &str) -> Result<Vec<ShardQueues>> {
    let mut route = match (service.cluster(), &service.routes) {
        (Some(cluster), _) => cluster.route(topic),
        (None, Some(routes)) => routes.route(topic).await,
        (None, None) => Vec::new(),
    };
    let own_name = service.shard_name();
    if service.cluster_of_catalog().is_none()
        && route.iter().all(|queues| queues.shard != own_name)
        && let Ok(own) = service.shard().topics().routed(topic)
    {
        route.push(ShardQueues::of(own_name, &own));
    }
    route.sort_by(|a, b| a.shard.cmp(&b.shard));
    ensure!(!route.is_empty(), NoTopic, "no broker has the topic {topic}");
    Ok(route)
}

/// Gives a topic's settings.
#[derive(Debug, Clone)]
pub struct GetTopic {
    /// The topic.
    pub topic: String,
}

impl Operation for GetTopic {
    type Reply = TopicSettings;

    async fn run(self, call: &Call) -> Result<TopicSettings> {
        call.shard().topics().get(&self.topic)
    }
}

/// The names of all topics or of all groups. Their settings are looked up one by one, since a page needs only some.
pub struct Definitions<T> {
    /// In their order.
    pub names: Vec<String>,
    /// It differs whenever anything has changed.
    pub version: Position,
    shard: Arc<Shard>,
    look_up: fn(&Shard, &str) -> Result<T>,
}

impl<T> Definitions<T> {
    pub(super) fn new(shard: &Arc<Shard>, mut names: Vec<String>, look_up: fn(&Shard, &str) -> Result<T>) -> Self {
        names.sort_unstable();
        Self { names, version: shard.committed(), shard: shard.clone(), look_up }
    }

    /// The settings that go with the name at `index`, unless they have been deleted meanwhile.
    pub fn settings(&self, index: usize) -> Option<T> {
        (self.look_up)(&self.shard, self.names.get(index)?).ok()
    }
}

/// Gives all topics.
#[derive(Debug, Clone, Copy)]
pub struct ListTopics;

impl Operation for ListTopics {
    type Reply = Definitions<TopicSettings>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        call.off_the_worker(move |service| {
            let mut names = service.shard().topics().names();
            names.retain(|name| viewer.lists(Resource::Topic(name)));
            Ok(Definitions::new(service.shard(), names, |shard, name| shard.topics().get(name)))
        })
        .await
    }
}

/// Gives the names that belong to the broker and not to its users.
#[derive(Debug, Clone, Copy)]
pub struct ListSystemTopics;

impl Operation for ListSystemTopics {
    type Reply = Vec<String>;

    async fn run(self, call: &Call) -> Result<Vec<String>> {
        Ok(call.shard().topics().system_names())
    }
}

/// Creates topics or replaces their settings. Their attributes are an update: `+name` sets one, `-name` removes one.
#[derive(Debug, Clone)]
pub struct PutTopics {
    /// The topics.
    pub topics: Vec<TopicSettings>,
    /// In a joined cluster, on how many shards each is to lie.
    pub shards: Option<usize>,
}

impl PutTopics {
    pub(crate) fn names(&self) -> Vec<&str> {
        self.topics.iter().map(|settings| settings.name.as_str()).collect()
    }
}

/// Where a topic of the catalog is to lie.
fn width(call: &Call, shards: Option<usize>) -> Width {
    match (shards, &call.asked_at) {
        (Some(count), _) => Width::Shards(count),
        (None, Some(shard)) => Width::With(shard.to_string()),
        (None, None) => Width::Usual,
    }
}

/// For a shard that decides its own topics.
fn only_here(call: &Call, shards: Option<usize>) -> Result<Vec<String>> {
    ensure!(shards.is_none_or(|count| count == 1), Invalid, "only a joined cluster puts a topic on several shards");
    Ok(vec![call.shard().name().into()])
}

impl Operation for PutTopics {
    /// The shards that have any of them.
    type Reply = Vec<String>;

    async fn run(self, call: &Call) -> Result<Vec<String>> {
        let Some(catalog) = call.catalog() else {
            let shards = only_here(call, self.shards)?;
            try_join_all(self.topics.into_iter().map(|settings| call.shard().topics().put(settings))).await?;
            return Ok(shards);
        };
        let writes = self.topics.into_iter().map(|settings| catalog.put_topic(settings, width(call, self.shards)));
        let places = try_join_all(writes).await?;
        Ok(Vec::from_iter(places.iter().flat_map(|place| place.shards.clone()).collect::<BTreeSet<_>>()))
    }

    fn shards_concerned(shards: &Vec<String>) -> Option<&[String]> {
        Some(shards)
    }
}

/// Creates a topic, or changes what is given and keeps the rest.
#[derive(Debug, Clone)]
pub struct EditTopic {
    /// The topic.
    pub topic: String,
    /// Refuses to change one that exists.
    pub only_if_new: bool,
    /// How many queues it has. A new topic has `defaultTopicQueueNums` unless this is given.
    pub queues: Option<u32>,
    /// In a joined cluster, on how many shards it is to lie.
    pub shards: Option<usize>,
    /// Whether it may be read.
    pub is_readable: Option<bool>,
    /// Whether it may be written.
    pub is_writable: Option<bool>,
    /// An update: `+name` sets an attribute, and `-name` removes one.
    pub attributes: BTreeMap<String, String>,
}

impl EditTopic {
    fn edited(self, before: Option<&TopicSettings>, default_queues: u32) -> Result<TopicSettings> {
        let mut settings = match before {
            Some(_) if self.only_if_new => {
                return Err(ErrorKind::TooLate.because(format!("topic {} exists already", self.topic)));
            }
            Some(before) => before.clone(),
            None => TopicSettings::new(self.topic, default_queues),
        };
        if let Some(queues) = self.queues {
            ensure!(queues > 0, Invalid, "a topic has at least one queue");
            settings.read_queues = queues;
            settings.write_queues = queues;
        }
        for (is_allowed, permission) in [(self.is_readable, Permission::READ), (self.is_writable, Permission::WRITE)] {
            match is_allowed {
                Some(true) => settings.permission = settings.permission | permission,
                Some(false) => settings.permission = settings.permission.without(permission),
                None => {}
            }
        }
        attribute::apply_update(&mut settings.attributes, self.attributes);
        Ok(settings)
    }
}

impl Operation for EditTopic {
    /// Its shards.
    type Reply = Vec<String>;

    async fn run(self, call: &Call) -> Result<Vec<String>> {
        let default_queues = call.node().settings().default_queues;
        let topic = self.topic.clone();
        let shards = self.shards;
        let edit = move |before: Option<&TopicSettings>| self.edited(before, default_queues);
        if let Some(catalog) = call.catalog() {
            let place = catalog.edit_topic(topic, width(call, shards), edit).await?;
            return Ok(place.shards.iter().cloned().collect());
        }
        let shards = only_here(call, shards)?;
        call.shard().topics().edit(topic, edit).await?;
        Ok(shards)
    }

    fn shards_concerned(shards: &Vec<String>) -> Option<&[String]> {
        Some(shards)
    }
}

/// Creates this shard's part of a static topic, or adds queues to it. The rest is as in [`PutTopics`].
#[derive(Debug, Clone)]
pub struct PutStaticTopic {
    /// The topic's settings.
    pub settings: TopicSettings,
    /// This shard's queues.
    pub queues: StaticQueues,
}

impl Operation for PutStaticTopic {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let topic = self.settings.name.clone();
        call.shard().topics().put_static(self.settings, self.queues).await?;
        match call.service().followed_cluster() {
            Some(cluster) => {
                cluster.confirm_static_part(call.shard().name(), &call.shard().topics().get(&topic)?).await
            }
            None => Ok(()),
        }
    }
}

/// Deletes a topic with its messages, timers, transactions and offsets. One that does not exist is no error.
#[derive(Debug, Clone)]
pub struct DeleteTopic {
    /// The topic.
    pub topic: String,
}

impl Operation for DeleteTopic {
    /// The shards that it is taken off. In a joined cluster that is the one which was asked, or else all.
    type Reply = Vec<String>;

    async fn run(self, call: &Call) -> Result<Vec<String>> {
        if let Some(catalog) = call.catalog() {
            return catalog.delete_topic(self.topic, call.asked_at.as_deref().map(Into::into)).await;
        }
        call.shard().topics().delete(self.topic).await?;
        only_here(call, None)
    }

    fn shards_concerned(shards: &Vec<String>) -> Option<&[String]> {
        Some(shards)
    }
}

/// Deletes a topic's messages, and gives how many there were.
#[derive(Debug, Clone)]
pub struct PurgeTopic {
    /// The topic.
    pub topic: String,
    /// Only those stored before this time.
    pub before_ms: Option<i64>,
}

impl Operation for PurgeTopic {
    type Reply = u64;

    async fn run(self, call: &Call) -> Result<u64> {
        call.shard().retention().purge(call.connection(), &self.topic, self.before_ms).await
    }
}
