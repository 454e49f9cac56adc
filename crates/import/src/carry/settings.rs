//! Carrying the settings of topics and groups.

use std::collections::BTreeMap;

use anyhow::Result;
use ogive_model::{GroupSettings, Permission, TopicSettings, name};

use super::{Carrier, unless_refused};
use crate::apache::ApacheStore;
use crate::apache::names::{is_apaches_group, is_apaches_topic};

/// Every broker of Apache's has this topic, and few use it.
const BENCHMARK_TOPIC: &str = "BenchmarkTest";

impl Carrier {
    pub fn carry_settings(&mut self) -> Result<()> {
        self.carry_topics()?;
        self.carry_groups()
    }

    fn carry_topics(&mut self) -> Result<()> {
        let ApacheStore { config, queues, omissions, .. } = &mut self.apache;
        for (topic, config) in &config.topics.topic_config_table {
            let is_unused_benchmark = topic == BENCHMARK_TOPIC && queues.keys().all(|(used, _)| used != topic);
            if is_apaches_topic(topic) || is_unused_benchmark {
                continue;
            }
            let mut permission = Permission(config.perm) & Permission::READ_WRITE;
            // Up to 4.8, nobody could read dead letters.
            if topic.starts_with(name::DEAD_LETTER_PREFIX) {
                permission = permission | Permission::READ;
            }

            let put = self.shard.put_topic(TopicSettings { name: topic.clone(), permission, ..config.clone().into() });
            if let Some(refused_attributes) = unless_refused(put, &format!("topic {topic}"), omissions)? {
                for cause in refused_attributes {
                    omissions.push(format!("topic {topic}'s attribute {cause}"));
                }
                self.report.topics += 1;
            }
        }
        Ok(())
    }

    fn carry_groups(&mut self) -> Result<()> {
        let ApacheStore { config, omissions, .. } = &mut self.apache;
        for (group, config) in &config.groups.subscription_group_table {
            if is_apaches_group(group) {
                continue;
            }
            for attribute in config.attributes.keys() {
                omissions.push(format!("group {group}'s attribute {attribute}"));
            }
            let settings = GroupSettings { name: group.clone(), attributes: BTreeMap::new(), ..config.clone().into() };
            if unless_refused(self.shard.put_group(&settings), &format!("group {group}"), omissions)?.is_some() {
                self.report.groups += 1;
            }
        }
        Ok(())
    }
}
