//! Topics, groups and users that differ between the shards of one cluster, each of which keeps its own.

use std::collections::{BTreeMap, BTreeSet};

use ogive_client::admin::{Admin, BrokerGroup, GroupConfig};
use ogive_client::{Error, Result};

use super::report::Report;
use super::settings::{self, Setting, Settings, is_static_topic};

/// The settings of one topic, group or user, by the name of each shard that has it.
type Copies = BTreeMap<String, Settings>;

/// All topics, all groups or all users.
#[derive(Default)]
struct Inventory {
    by_name: BTreeMap<String, Copies>,
    /// The shards whose list was read. Only they can be said to lack something.
    shards: Vec<String>,
}

impl Inventory {
    fn add(&mut self, shard: &str, list: BTreeMap<String, Settings>) {
        self.shards.push(shard.into());
        for (name, settings) in list {
            self.by_name.entry(name).or_default().insert(shard.into(), settings);
        }
    }

    fn shards_without(&self, copies: &Copies) -> Vec<&str> {
        self.shards.iter().map(String::as_str).filter(|shard| !copies.contains_key(*shard)).collect()
    }
}

/// A setting that has several values.
struct Difference<'a> {
    setting: &'a Setting,
    shards_by_value: BTreeMap<&'a str, Vec<&'a str>>,
}

impl Difference<'_> {
    fn describe(&self) -> String {
        let values = self.shards_by_value.iter().map(|(value, shards)| format!("{value} on {}", shards.join(", ")));
        format!("{} is {}", self.setting.name(), Vec::from_iter(values).join(" and "))
    }
}

fn describe_all(differences: &[Difference<'_>]) -> String {
    Vec::from_iter(differences.iter().map(Difference::describe)).join("; ")
}

pub struct Comparison<'a> {
    pub admin: &'a Admin,
    /// The shards of one cluster that answer.
    pub shards: &'a [BrokerGroup],
    /// The names of those that are Apache's.
    pub apache: &'a BTreeSet<String>,
    /// Some of them belong to a joined cluster, where a topic is meant to lie on only a few.
    pub has_joined_shards: bool,
}

impl Comparison<'_> {
    pub async fn run(&self, report: &mut Report) {
        let mut topics = Inventory::default();
        let mut groups = Inventory::default();
        let mut users = Inventory::default();
        let salt = new_salt();
        for BrokerGroup { name: shard, .. } in self.shards {
            let admin = self.admin.clone().on_broker(shard);
            match self.read_topics(&admin).await {
                Ok(list) => topics.add(shard, list),
                Err(error) => report.not_compared(shard, "topics", &error),
            }
            match settings::read_groups(&admin).await {
                Ok(list) => groups.add(shard, list),
                Err(error) => report.not_compared(shard, "groups", &error),
            }
            match settings::read_users(&admin, &salt).await {
                Ok(list) => users.add(shard, list),
                // Apache has users only from release 5.3 on, and only while its access control is on.
                Err(Error::Refused { .. } | Error::Unsupported { .. }) if self.apache.contains(shard) => {}
                Err(error) => report.not_compared(shard, "users", &error),
            }
        }

        self.compare_topics(&topics, report);
        self.compare_groups(groups, report);
        self.compare_users(&users, report);
    }

    async fn read_topics(&self, on_one_shard: &Admin) -> Result<BTreeMap<String, Settings>> {
        let all_shards = self.admin.broker_groups().await?;
        settings::read_topics(on_one_shard, &all_shards).await
    }

    fn compare_topics(&self, topics: &Inventory, report: &mut Report) {
        for (topic, copies) in &topics.by_name {
            // A static topic's mapping says where its queues are, and how many.
            let is_static = copies.values().any(is_static_topic);
            let plain = self.shards_where_plain(copies);
            if is_static && !plain.is_empty() {
                report.static_topic_is_plain(topic, &plain.join(", "));
                continue;
            }

            let lacking = topics.shards_without(copies);
            if !is_static && !self.has_joined_shards && !lacking.is_empty() {
                report.topic_is_absent(topic, &lacking.join(", "));
            }

            let (queues, others): (Vec<_>, Vec<_>) =
                self.differences(copies).into_iter().partition(|difference| difference.setting.is_count_of_queues());
            if !others.is_empty() {
                report.topic_differs(topic, &describe_all(&others));
            } else if !is_static && !queues.is_empty() {
                report.queues_differ(topic, &describe_all(&queues));
            }
        }
    }

    /// The shards on which a topic is known not to be static. Apache's do not tell.
    fn shards_where_plain<'c>(&self, copies: &'c Copies) -> Vec<&'c str> {
        let plain = copies.iter().filter(|(shard, own)| !is_static_topic(own) && !self.apache.contains(*shard));
        plain.map(|(shard, _)| shard.as_str()).collect()
    }

    fn compare_groups(&self, groups: Inventory, report: &mut Report) {
        for (group, mut copies) in groups.by_name {
            // A shard that lacks a group makes it with the defaults when its first member comes.
            for shard in &groups.shards {
                copies.entry(shard.clone()).or_insert_with(|| settings::of_group(&GroupConfig::new(&group)));
            }
            let differences = self.differences(&copies);
            if !differences.is_empty() {
                report.group_differs(&group, &describe_all(&differences));
            }
        }
    }

    fn compare_users(&self, users: &Inventory, report: &mut Report) {
        for (user, copies) in &users.by_name {
            let mut parts = Vec::new();
            let lacking = users.shards_without(copies);
            if !lacking.is_empty() {
                parts.push(format!("it does not exist on {}", lacking.join(", ")));
            }
            parts.extend(self.differences(copies).iter().map(Difference::describe));
            if !parts.is_empty() {
                report.user_differs(user, &parts.join("; "));
            }
        }
    }

    fn differences<'c>(&self, copies: &'c Copies) -> Vec<Difference<'c>> {
        let settings: BTreeSet<_> = copies.values().flat_map(Settings::keys).collect();
        let mut differences = Vec::new();
        for setting in settings {
            let mut shards_by_value = BTreeMap::<&str, Vec<&str>>::new();
            for (shard, own) in copies {
                if matches!(setting, Setting::OgiveOnly(_)) && self.apache.contains(shard) {
                    continue;
                }
                let value = match own.get(setting) {
                    Some(value) => value,
                    None if setting.is_password() => continue,
                    None => "not set",
                };
                shards_by_value.entry(value).or_default().push(shard);
            }
            if shards_by_value.len() > 1 {
                differences.push(Difference { setting, shards_by_value });
            }
        }
        differences
    }
}

/// Equal passwords have equal digests only under one salt, so each run has its own.
fn new_salt() -> String {
    match getrandom::u64() {
        Ok(random) => random.to_string(),
        Err(_) => std::process::id().to_string(),
    }
}
