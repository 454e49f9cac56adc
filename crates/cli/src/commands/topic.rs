//! `ogive topic`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand, ValueEnum, value_parser};
use ogive_client::Error;
use ogive_client::admin::{Admin, BrokerGroup, Extent, TopicConfig, perm};
use ogive_model::name;

use crate::failure::{Failure, note};
use crate::input::pair;
use crate::limits::{TopicLimits, changes_retention};
use crate::output::{Cell, Consent, Output, Row, counted, each, row};
use crate::when;

const DEFAULT_QUEUES: u32 = 8;

#[derive(Subcommand)]
pub enum Action {
    /// Create a topic: on some shards of a joined cluster, or else on every broker that lacks it
    #[command(group(ArgGroup::new("change").multiple(true)))]
    Create {
        /// Its name
        topic: String,
        #[command(flatten)]
        settings: Settings,
        /// Succeed if it exists already, whatever the other options say. Outside a joined cluster, copy it as it is
        #[arg(long, help_heading = None)]
        if_absent: bool,
    },
    /// List the topics
    List {
        /// Also the brokers' own, and those for retries
        #[arg(short = 'a', long)]
        all: bool,
    },
    /// Show a topic's settings, queues and groups
    Show {
        /// Its name
        topic: String,
    },
    /// Change some of a topic's settings
    #[command(group(ArgGroup::new("change").required(true).multiple(true).args(["shards", "queues", "write_queues", "access", "attribute"])))]
    Update {
        /// Its name
        topic: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a topic's messages, and keep the topic (Ogive only)
    Purge {
        /// Its name
        topic: String,
        /// Only those stored before then: a time, or how long ago
        #[arg(long, value_name = "WHEN", value_parser = when::past)]
        before: Option<SystemTime>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic and its messages
    Delete {
        /// Its name
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Settings {
    /// On how many shards of a joined cluster it lies, which can only rise; a new topic has up to 3
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    shards: Option<u16>,
    /// Queues on each shard or broker; a new topic has 8
    #[arg(short = 'q', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    queues: Option<u32>,
    /// How many of them take new messages; fewer lets the others drain
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    write_queues: Option<u32>,
    /// What clients may do; a new topic is read-write
    #[arg(long)]
    access: Option<Access>,
    /// An attribute, like message.type=FIFO; an empty value removes it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
    #[command(flatten)]
    limits: TopicLimits,
}

#[derive(Clone, Copy, ValueEnum)]
enum Access {
    ReadWrite = perm::READ_WRITE as isize,
    ReadOnly = perm::READ as isize,
    WriteOnly = perm::WRITE as isize,
}

pub fn access(config: &TopicConfig) -> &'static str {
    match config.perm & perm::READ_WRITE {
        perm::READ_WRITE => "read-write",
        perm::READ => "read-only",
        perm::WRITE => "write-only",
        _ => "none",
    }
}

impl Settings {
    /// Fails if `--shards` is given where it means nothing.
    fn width(&self, is_joined: bool) -> Result<Option<usize>, Failure> {
        if self.shards.is_some() && !is_joined {
            let failure = Failure::usage("--shards needs a cluster whose nodes were started with --join");
            return Err(
                failure.next("leave it out: here a topic lies on every broker, or on the one that --broker names")
            );
        }
        Ok(self.shards.map(usize::from))
    }

    fn apply(&self, config: &mut TopicConfig) {
        if let Some(queues) = self.queues {
            config.read_queue_nums = queues;
            config.write_queue_nums = queues;
        }
        if let Some(queues) = self.write_queues {
            config.write_queue_nums = queues;
        }
        if let Some(access) = self.access {
            config.perm = (config.perm & !perm::READ_WRITE) | access as u32;
        }

        config.attributes.extend(self.attribute.iter().cloned());
        self.limits.apply(&mut config.attributes);
        config.attributes.retain(|_, value| !value.is_empty());
    }

    /// The changed settings, unless they would take messages into queues that nobody reads.
    fn applied(&self, mut config: TopicConfig) -> Result<TopicConfig, Failure> {
        self.apply(&mut config);
        if self.write_queues.is_some_and(|queues| queues > config.read_queue_nums) {
            let cause = format!("the topic has only {}", counted(config.read_queue_nums, "queue"));
            return Err(Failure::usage(cause).next("raise --queues too"));
        }
        Ok(config)
    }
}

/// Whether brokers make a topic of this name for themselves. They also name one after each broker and each cluster.
pub fn is_internal(topic: &str) -> bool {
    const NAMES: [&str; 6] = [
        name::TEMPLATE_TOPIC,
        "BenchmarkTest",
        "SELF_TEST_TOPIC",
        "OFFSET_MOVED_EVENT",
        "SCHEDULE_TOPIC_XXXX",
        name::UNDECIDED_TOPIC,
    ];
    NAMES.contains(&topic)
        || topic.ends_with("_REPLY_TOPIC")
        || [name::RETRY_PREFIX, "RMQ_SYS_", "rmq_sys_"].iter().any(|prefix| topic.starts_with(prefix))
}

/// Whether it is one of the topics by whose names tools find brokers.
fn names_brokers(topic: &str, shards: &[BrokerGroup]) -> bool {
    shards.iter().any(|shard| shard.name == topic || shard.cluster == topic)
}

/// Whether it is a topic that users make and send to, unlike those that each broker makes when it needs them.
pub fn is_for_producers(topic: &str, shards: &[BrokerGroup]) -> bool {
    !is_internal(topic) && !names_brokers(topic, shards) && !topic.starts_with(name::DEAD_LETTER_PREFIX)
}

/// Fails unless some broker has the topic.
pub async fn require(admin: &Admin, topic: &str) -> Result<()> {
    admin.topic(topic).await?;
    Ok(())
}

fn count_messages(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| extent.end.saturating_sub(extent.first)).fold(0, u64::saturating_add)
}

/// What `topic create` does about a topic that some broker has already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfExists {
    /// It copies the topic with the options applied, and fails if no broker lacks it.
    ApplyOptions,
    /// It copies the topic as it is, and succeeds if no broker lacks it.
    CopyUnchanged,
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::Create { topic, settings, if_absent } => {
                let if_exists = if if_absent { IfExists::CopyUnchanged } else { IfExists::ApplyOptions };
                create(admin, output, &topic, &settings, if_exists).await
            }
            Self::List { all } => list(admin, output, all).await,
            Self::Show { topic } => show(admin, output, &topic).await,
            Self::Update { topic, settings, consent } => update(admin, output, &topic, &settings, &consent).await,
            Self::Purge { topic, before, consent } => purge(admin, output, &topic, before, &consent).await,
            Self::Delete { topic, consent } => delete(admin, output, &topic, &consent).await,
        }
    }
}

fn say_done(output: Output, verb: &str, topic: &str, brokers: &[String]) -> Result<()> {
    let sentence = format!("{verb} topic {topic} on {}", brokers.join(", "));
    output.done(sentence, row![topic: topic, brokers: Cell::list(brokers)])
}

async fn create(admin: &Admin, output: Output, topic: &str, settings: &Settings, if_exists: IfExists) -> Result<()> {
    let is_joined = admin.is_joined().await?;
    let width = settings.width(is_joined)?;
    let config = if is_joined {
        settings.applied(TopicConfig::new(topic, DEFAULT_QUEUES))?
    } else {
        config_to_create(admin, topic, settings, if_exists).await?
    };
    let brokers = match width {
        Some(width) => admin.create_topic_on_shards(&config, width).await?,
        None => admin.create_topic_exactly(&config).await?,
    };
    if !brokers.is_empty() {
        return say_done(output, "created", topic, &brokers);
    }

    let exists = format!("topic {topic} exists");
    match if_exists {
        IfExists::CopyUnchanged => output.done(exists, row![topic: topic, brokers: Cell::list(brokers)]),
        IfExists::ApplyOptions => {
            bail!(Failure::failed(exists).next("change it with `ogive topic update`, or add --if-absent"))
        }
    }
}

/// The settings with which `topic create` makes a topic where it is lacking.
async fn config_to_create(admin: &Admin, topic: &str, settings: &Settings, if_exists: IfExists) -> Result<TopicConfig> {
    let fresh = settings.applied(TopicConfig::new(topic, DEFAULT_QUEUES))?;
    let copies = match admin.topic(topic).await {
        Err(Error::NoTopic(_)) => 0,
        configs => configs?.len(),
    };
    if copies >= admin.masters().await?.len() {
        return Ok(fresh);
    }

    // With --broker, the settings still come from the whole cluster.
    let everywhere = admin.clone().on_every_broker().partial();
    let Some(existing) = everywhere.topic_to_copy(topic).await? else {
        if if_exists == IfExists::CopyUnchanged
            && let Some(missing) = everywhere.missing().first()
        {
            let subject =
                format!("nothing was created, since {} may have topic {topic} with other settings", missing.name);
            bail!(Failure::from(missing.cause.clone()).about(subject).next("without --if-absent it is created"));
        }
        return Ok(fresh);
    };

    let with_options = settings.applied(existing.clone());
    if if_exists == IfExists::ApplyOptions {
        return Ok(with_options?);
    }
    if !with_options.is_ok_and(|config| config == existing) {
        note(format_args!("ogive: topic {topic} exists with other settings than those given, and they are copied"));
    }
    Ok(existing)
}

async fn update(admin: &Admin, output: Output, topic: &str, settings: &Settings, consent: &Consent) -> Result<()> {
    let is_joined = admin.is_joined().await?;
    let width = settings.width(is_joined)?;
    let mut loses_queues = false;
    let mut may_lose_messages = false;
    for old in admin.topic(topic).await?.into_values() {
        let new = settings.applied(old.clone())?;
        loses_queues |= old.read_queue_nums > new.read_queue_nums;
        may_lose_messages |= changes_retention(&old.attributes, &new.attributes);
    }
    // In a joined cluster the change holds for all of the topic's shards, whichever --broker names.
    let concerned = if is_joined { admin.clone().on_every_broker() } else { admin.clone() };
    if let Some(width) = width {
        ask_to_widen(&concerned, topic, width, consent).await?;
    }
    if may_lose_messages && count_messages(&concerned.extents(topic).await?) > 0 {
        consent.ask(format!("delete at once any messages of topic {topic} that its new retention does not keep"))?;
    }
    if loses_queues {
        consent.ask(format!("hide the messages in the queues that topic {topic} loses"))?;
    }

    let brokers = match width {
        Some(width) => admin.widen_topic(topic, width, |config| settings.apply(config)).await?,
        None => admin.update_topic(topic, |config| settings.apply(config)).await?,
    };
    say_done(output, "updated", topic, &brokers)
}

async fn ask_to_widen(admin: &Admin, topic: &str, width: usize, consent: &Consent) -> Result<()> {
    let present = admin.topic(topic).await?.len();
    if width < present {
        let cause = format!("topic {topic} lies on {present} shards, and fewer would lose messages");
        bail!(Failure::usage(cause).next("create a narrower topic, and move its producers there"));
    }
    if width > present {
        consent.ask(format!(
            "spread topic {topic} from {} over {width}, which moves its keys to other queues, so that new messages may \
             pass older ones of their key",
            counted(present, "shard")
        ))?;
    }
    Ok(())
}

async fn purge(
    admin: &Admin,
    output: Output,
    topic: &str,
    before: Option<SystemTime>,
    consent: &Consent,
) -> Result<()> {
    let all = count_messages(&admin.extents(topic).await?);
    consent.ask(match before {
        Some(time) => format!("delete the messages of topic {topic} from before {}", when::local(time)),
        None => format!("delete the {} of topic {topic}", counted(all, "message")),
    })?;

    let count = admin.purge_topic(topic, before).await?;
    let sentence = format!("deleted {} of topic {topic}", counted(count, "message"));
    output.done(sentence, row![topic: topic, messages: count])
}

async fn delete(admin: &Admin, output: Output, topic: &str, consent: &Consent) -> Result<()> {
    let mut brokers: Vec<_> = admin.topic(topic).await?.into_keys().collect();
    let messages = count_messages(&admin.extents(topic).await?);
    consent.ask(format!("delete topic {topic} and its {}", counted(messages, "message")))?;

    admin.delete_topic(topic).await?;
    let missing = admin.missing();
    brokers.retain(|broker| missing.iter().all(|one| one.name != *broker));
    say_done(output, "deleted", topic, &brokers)
}

async fn list(admin: &Admin, output: Output, with_internal: bool) -> Result<()> {
    let mut topics = admin.topics().await?;
    let shards = admin.broker_groups().await?;
    if !with_internal {
        topics.retain(|name, _| !is_internal(name) && !names_brokers(name, &shards));
    }
    let rows = each("reading topics", &topics, |(name, configs)| summarize(admin, name, configs)).await?;
    output.list(rows.into_iter().flatten().collect(), "There are no topics. `ogive send TOPIC BODY` makes one.")
}

async fn summarize(admin: &Admin, topic: &str, configs: &BTreeMap<String, TopicConfig>) -> Result<Option<Row>, Error> {
    let extents = match admin.extents(topic).await {
        // It was deleted meanwhile, or its only broker has gone.
        Err(Error::NoTopic(_)) => return Ok(None),
        extents => extents?,
    };
    Ok(Some(row![
        topic: topic,
        queues: extents.len(),
        messages: count_messages(&extents),
        last_message: extents.iter().filter_map(|extent| extent.last_stored_at).max(),
        brokers: Cell::list(configs.keys()),
    ]))
}

async fn show(admin: &Admin, output: Output, topic: &str) -> Result<()> {
    let configs = admin.topic(topic).await?;
    let extents = admin.extents(topic).await?;
    let groups = admin.groups_of(topic).await?;

    let head = row![topic: topic, messages: count_messages(&extents), groups: Cell::list(groups)];
    let brokers = configs.iter().map(|(broker, config)| describe_config(broker, config)).collect();
    let queues = extents.iter().map(describe_extent).collect();
    output.show(head, vec![("brokers", brokers), ("queues", queues)])
}

fn describe_config(broker: &str, config: &TopicConfig) -> Row {
    row![
        broker: broker,
        queues: config.read_queue_nums,
        write_queues: config.write_queue_nums,
        access: access(config),
        attributes: Cell::pairs(&config.attributes),
    ]
}

fn describe_extent(extent: &Extent) -> Row {
    row![
        broker: &extent.queue.broker_name,
        queue: extent.queue.queue_id,
        first: extent.first,
        end: extent.end,
        last_message: extent.last_stored_at,
    ]
}
