//! One shard's topics, groups and users, each as named texts that can be compared with another shard's.

use std::collections::{BTreeMap, BTreeSet};

use ogive_client::admin::attribute::{EXPIRY, FUNCTION_PREFIX, OWN};
use ogive_client::admin::{Admin, BrokerGroup, GroupConfig, Policy, TopicConfig};
use ogive_client::{Error, Result};
use ogive_model::message::checksum;

use crate::commands::{group, topic, user};
use crate::output::each;

const QUEUES: &str = "queues";
const WRITE_QUEUES: &str = "write queues";
const PASSWORD: &str = "the password";
const STATIC: &str = "static";

/// The name of a setting. Differences are told in the order of these variants.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// Only Ogive's brokers have it, so it is compared only among them.
    OgiveOnly(String),
    Common(String),
}

impl Setting {
    pub fn name(&self) -> &str {
        match self {
            Self::OgiveOnly(name) | Self::Common(name) => name,
        }
    }

    pub fn is_count_of_queues(&self) -> bool {
        matches!(self, Self::Common(name) if name == QUEUES || name == WRITE_QUEUES)
    }

    /// A password is compared only where it can be read.
    pub fn is_password(&self) -> bool {
        matches!(self, Self::Common(name) if name == PASSWORD)
    }
}

/// The settings of one topic, group or user on one shard.
pub type Settings = BTreeMap<Setting, String>;

fn common<const N: usize>(pairs: [(&str, String); N]) -> Settings {
    pairs.into_iter().map(|(name, value)| (Setting::Common(name.into()), value)).collect()
}

pub fn is_static_topic(settings: &Settings) -> bool {
    settings.contains_key(&Setting::OgiveOnly(STATIC.into()))
}

/// The topics that users have made. `all_shards` tells them from those that are named after brokers.
pub async fn read_topics(admin: &Admin, all_shards: &[BrokerGroup]) -> Result<BTreeMap<String, Settings>> {
    let mut topics = BTreeMap::new();
    for config in admin.topics().await?.into_values().flat_map(BTreeMap::into_values) {
        if topic::is_for_producers(&config.topic_name, all_shards) {
            topics.insert(config.topic_name.clone(), of_topic(&config));
        }
    }
    Ok(topics)
}

fn of_topic(config: &TopicConfig) -> Settings {
    let mut settings = common([
        (QUEUES, config.read_queue_nums.to_string()),
        (WRITE_QUEUES, config.write_queue_nums.to_string()),
        ("access", topic::access(config).into()),
        ("order", config.order.to_string()),
    ]);
    if config.queue_mapping.is_some() {
        settings.insert(Setting::OgiveOnly(STATIC.into()), "true".into());
    }
    for (name, value) in &config.attributes {
        // A broker sets this by itself, when it gets its first message that expires.
        let is_set_by_broker = name == EXPIRY && value == OWN;
        if !is_set_by_broker {
            settings.insert(Setting::OgiveOnly(name.clone()), value.clone());
        }
    }
    settings
}

pub async fn read_groups(admin: &Admin) -> Result<BTreeMap<String, Settings>> {
    let mut groups = BTreeMap::new();
    for config in admin.groups().await?.into_values().flat_map(BTreeMap::into_values) {
        if !group::is_internal(&config.group_name) {
            groups.insert(config.group_name.clone(), of_group(&config));
        }
    }
    Ok(groups)
}

pub fn of_group(config: &GroupConfig) -> Settings {
    let mut settings = common([
        ("enabled", config.consume_enable.to_string()),
        ("broadcasting", config.consume_broadcast_enable.to_string()),
        ("ordered", config.consume_message_orderly.to_string()),
        ("max retries", config.retry_max_times.to_string()),
        ("retry queues", config.retry_queue_nums.to_string()),
        ("retry policy", serde_json::json!(config.group_retry_policy).to_string()),
    ]);
    for (name, value) in &config.attributes {
        let shown = if name.starts_with(FUNCTION_PREFIX) {
            format!("the module with checksum {:08x}", checksum(value.as_bytes()))
        } else {
            value.clone()
        };
        settings.insert(Setting::OgiveOnly(name.clone()), shown);
    }
    settings
}

pub async fn read_users(admin: &Admin, salt: &str) -> Result<BTreeMap<String, Settings>> {
    let users: Vec<_> = admin.users().await?.into_values().flatten().collect();
    // Only a super user may compare passwords, and only on Ogive.
    let digests = match admin.password_digests(salt).await {
        Err(Error::Refused { .. } | Error::Unsupported { .. }) => BTreeMap::new(),
        digests => digests?.into_values().flatten().collect(),
    };
    let grants = each("comparing users", &users, |user| admin.grants(&user.username)).await?;

    let mut by_name = BTreeMap::new();
    for (user, grants) in users.into_iter().zip(grants) {
        let mut settings = common([("kind", user::kind(&user)), ("status", user::status(&user))]);
        settings.extend(of_grants(grants.into_values().flatten()));
        if let Some(digest) = digests.get(&user.username) {
            settings.insert(Setting::Common(PASSWORD.into()), format!("one with digest {digest}"));
        }
        by_name.insert(user.username, settings);
    }
    Ok(by_name)
}

/// Each resource with all that is said about it, in an order that does not depend on how it was granted.
fn of_grants(policies: impl Iterator<Item = Policy>) -> Settings {
    let mut by_resource = BTreeMap::<Setting, BTreeSet<String>>::new();
    for policy in policies {
        let kind = if user::is_default(&policy) { "default grant" } else { "grant" };
        for mut entry in policy.entries {
            entry.source_ips.sort();
            let sources = entry.source_ips.join(" or ");
            let from = if sources.is_empty() { sources } else { format!(" from {sources}") };
            let actions = entry.actions.iter().map(|action| format!("{} {action}{from}", entry.decision));
            let setting = Setting::Common(format!("the {kind} for {}", entry.resource));
            by_resource.entry(setting).or_default().extend(actions);
        }
    }
    by_resource.into_iter().map(|(setting, actions)| (setting, Vec::from_iter(actions).join(", "))).collect()
}
