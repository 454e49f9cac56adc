//! Topics, groups and users that differ between the broker groups of one cluster, each of which keeps its own.

use std::collections::{BTreeMap, BTreeSet};

use ogive_client::Error;
use ogive_client::admin::attribute::{EXPIRY, FUNCTION_PREFIX, OWN};
use ogive_client::admin::{Admin, BrokerGroup, GroupConfig, Policy, TopicConfig};

use super::report::Report;
use crate::output::each;
use crate::{group, topic};

/// One thing's settings on one broker group, by their names.
type Settings = BTreeMap<String, String>;
/// By the thing's name, then by broker group.
type Catalog = BTreeMap<String, BTreeMap<String, Settings>>;

/// Starts the name of a setting that only Ogive's brokers have, and which is compared only among them.
const OGIVE_ONLY: char = '+';
/// Compared only where it can be read.
const PASSWORD: &str = "the password";
const QUEUES: [&str; 2] = ["queues", "write queues"];
/// Only a static topic has it.
const STATIC: &str = "+static";

/// The broker groups of one cluster that answer.
pub struct Comparison<'a> {
    pub admin: &'a Admin,
    pub groups: &'a [BrokerGroup],
    /// Those that are Apache's.
    pub apache: &'a BTreeSet<String>,
}

impl Comparison<'_> {
    pub async fn run(&self, report: &mut Report) {
        let mut topics = Catalog::new();
        let mut groups = Catalog::new();
        let mut users = Catalog::new();
        // Only the brokers whose list was read can be said to lack something.
        let mut with_topics = Vec::new();
        let mut with_groups = Vec::new();
        let mut with_users = Vec::new();
        // Equal passwords have equal digests only under one salt, so each run has its own.
        let salt = getrandom::u64().map_or_else(|_| std::process::id().to_string(), |salt| salt.to_string());
        for broker in self.groups.iter().map(|group| &group.name) {
            let admin = self.admin.clone().on_broker(broker);
            let lists = [
                ("topics", self.topics(&admin).await, &mut topics, &mut with_topics),
                ("groups", consumer_groups(&admin).await, &mut groups, &mut with_groups),
                ("users", users_of(&admin, &salt).await, &mut users, &mut with_users),
            ];
            for (what, list, catalog, compared) in lists {
                match list {
                    Ok(list) => {
                        compared.push(broker.as_str());
                        for (name, settings) in list {
                            catalog.entry(name).or_default().insert(broker.clone(), settings);
                        }
                    }
                    // Apache has users only from release 5.3 on, and only while its access control is on.
                    Err(Error::Refused { .. } | Error::Unsupported { .. })
                        if what == "users" && self.apache.contains(broker) => {}
                    Err(error) => report.not_compared(broker, what, &error),
                }
            }
        }
        self.compare_topics(&topics, &with_topics, report);
        self.compare_groups(groups, &with_groups, report);
        self.compare_users(&users, &with_users, report);
    }

    async fn topics(&self, admin: &Admin) -> Result<Vec<(String, Settings)>, Error> {
        let groups = self.admin.broker_groups().await?;
        let configs = admin.topics().await?.into_values().flat_map(BTreeMap::into_values);
        let configs = configs.filter(|config| topic::is_for_producers(&config.topic_name, &groups));
        Ok(configs.map(|config| (config.topic_name.clone(), topic_settings(&config))).collect())
    }

    fn compare_topics(&self, topics: &Catalog, compared: &[&str], report: &mut Report) {
        for (topic, copies) in topics {
            // A static topic's mapping says where its queues are, and how many.
            let is_static = copies.values().any(|own| own.contains_key(STATIC));
            let plain =
                copies.iter().filter(|(broker, own)| !own.contains_key(STATIC) && !self.apache.contains(*broker));
            let plain: Vec<_> = plain.map(|(broker, _)| broker.as_str()).collect();
            if is_static && !plain.is_empty() {
                report.static_topic_is_plain(topic, &plain.join(", "));
                continue;
            }
            let lacking = lacking(copies, compared);
            if !is_static && !lacking.is_empty() {
                report.topic_is_absent(topic, &lacking);
            }
            let (queues, others): (Vec<_>, Vec<_>) =
                self.differences(copies).into_iter().partition(|(setting, _)| QUEUES.contains(&setting.as_str()));
            if !others.is_empty() {
                report.topic_differs(topic, &described(&others));
            } else if !is_static && !queues.is_empty() {
                report.queues_differ(topic, &described(&queues));
            }
        }
    }

    fn compare_groups(&self, groups: Catalog, compared: &[&str], report: &mut Report) {
        for (group, mut copies) in groups {
            // A broker that lacks a group makes it with the defaults when its first member comes.
            for broker in compared {
                copies.entry((*broker).into()).or_insert_with(|| group_settings(&GroupConfig::new(&group)));
            }
            let differences = self.differences(&copies);
            if !differences.is_empty() {
                report.group_differs(&group, &described(&differences));
            }
        }
    }

    fn compare_users(&self, users: &Catalog, compared: &[&str], report: &mut Report) {
        for (user, copies) in users {
            let mut differences = described(&self.differences(copies));
            let lacking = lacking(copies, compared);
            if !lacking.is_empty() {
                let separator = if differences.is_empty() { "" } else { "; " };
                differences = format!("it does not exist on {lacking}{separator}{differences}");
            }
            if !differences.is_empty() {
                report.user_differs(user, &differences);
            }
        }
    }

    /// Each setting that has several values, with where it has which.
    fn differences(&self, copies: &BTreeMap<String, Settings>) -> Vec<(String, String)> {
        let settings: BTreeSet<_> = copies.values().flat_map(Settings::keys).collect();
        let mut differences = Vec::new();
        for setting in settings {
            let mut brokers_by_value = BTreeMap::<&str, Vec<&str>>::new();
            for (broker, own) in copies {
                let is_foreign = setting.starts_with(OGIVE_ONLY) && self.apache.contains(broker);
                let is_unknown = setting == PASSWORD && !own.contains_key(PASSWORD);
                if !is_foreign && !is_unknown {
                    brokers_by_value
                        .entry(own.get(setting).map_or("not set", String::as_str))
                        .or_default()
                        .push(broker);
                }
            }
            if brokers_by_value.len() > 1 {
                let values =
                    brokers_by_value.iter().map(|(value, brokers)| format!("{value} on {}", brokers.join(", ")));
                differences
                    .push((setting.trim_start_matches(OGIVE_ONLY).into(), values.collect::<Vec<_>>().join(" and ")));
            }
        }
        differences
    }
}

fn lacking(copies: &BTreeMap<String, Settings>, compared: &[&str]) -> String {
    compared.iter().copied().filter(|broker| !copies.contains_key(*broker)).collect::<Vec<_>>().join(", ")
}

fn described(differences: &[(String, String)]) -> String {
    differences.iter().map(|(setting, values)| format!("{setting} is {values}")).collect::<Vec<_>>().join("; ")
}

fn settings<const N: usize>(pairs: [(&str, String); N]) -> Settings {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn topic_settings(config: &TopicConfig) -> Settings {
    let [read, write] = QUEUES;
    let mut settings = settings([
        (read, config.read_queue_nums.to_string()),
        (write, config.write_queue_nums.to_string()),
        ("access", topic::access(config).into()),
        ("order", config.order.to_string()),
    ]);
    settings.extend(config.queue_mapping.as_ref().map(|_| (STATIC.into(), true.to_string())));
    // A broker sets this by itself, when it gets its first message that expires.
    let chosen = config.attributes.iter().filter(|(name, value)| *name != EXPIRY || *value != OWN);
    settings.extend(chosen.map(|(name, value)| (format!("{OGIVE_ONLY}{name}"), value.clone())));
    settings
}

async fn consumer_groups(admin: &Admin) -> Result<Vec<(String, Settings)>, Error> {
    let configs = admin.groups().await?.into_values().flat_map(BTreeMap::into_values);
    let configs = configs.filter(|config| !group::is_internal(&config.group_name));
    Ok(configs.map(|config| (config.group_name.clone(), group_settings(&config))).collect())
}

fn group_settings(config: &GroupConfig) -> Settings {
    let mut settings = settings([
        ("enabled", config.consume_enable.to_string()),
        ("broadcasting", config.consume_broadcast_enable.to_string()),
        ("ordered", config.consume_message_orderly.to_string()),
        ("max retries", config.retry_max_times.to_string()),
        ("retry queues", config.retry_queue_nums.to_string()),
        ("retry policy", serde_json::json!(config.group_retry_policy).to_string()),
    ]);
    for (name, value) in &config.attributes {
        let module = || format!("the module with checksum {:08x}", ogive_protocol::message::checksum(value.as_bytes()));
        let value = if name.starts_with(FUNCTION_PREFIX) { module() } else { value.clone() };
        settings.insert(format!("{OGIVE_ONLY}{name}"), value);
    }
    settings
}

async fn users_of(admin: &Admin, salt: &str) -> Result<Vec<(String, Settings)>, Error> {
    let users: Vec<_> = admin.users().await?.into_values().flatten().collect();
    // Only a super user may compare passwords, and only on Ogive.
    let digests = match admin.password_digests(salt).await {
        Err(Error::Refused { .. } | Error::Unsupported { .. }) => BTreeMap::new(),
        digests => digests?.into_values().flatten().collect(),
    };
    let grants = each("comparing users", &users, |user| admin.grants(&user.username)).await?;
    let described = users.into_iter().zip(grants).map(|(user, grants)| {
        let [kind, status] = crate::user::kind_and_status(&user);
        let mut settings = settings([("kind", kind), ("status", status)]);
        settings.extend(grant_settings(grants.into_values().flatten()));
        settings
            .extend(digests.get(&user.username).map(|digest| (PASSWORD.into(), format!("one with digest {digest}"))));
        (user.username, settings)
    });
    Ok(described.collect())
}

/// Each resource with all that is said about it, in an order that does not depend on how it was granted.
fn grant_settings(policies: impl Iterator<Item = Policy>) -> Settings {
    let mut by_resource = BTreeMap::<String, BTreeSet<String>>::new();
    for policy in policies {
        let kind = if policy.policy_type.as_deref() == Some("Default") { "default grant" } else { "grant" };
        for mut entry in policy.entries {
            entry.source_ips.sort();
            let sources = entry.source_ips.join(" or ");
            let from = if sources.is_empty() { sources } else { format!(" from {sources}") };
            let actions = entry.actions.iter().map(|action| format!("{} {action}{from}", entry.decision));
            by_resource.entry(format!("the {kind} for {}", entry.resource)).or_default().extend(actions);
        }
    }
    by_resource.into_iter().map(|(resource, said)| (resource, Vec::from_iter(said).join(", "))).collect()
}
