//! Between RocketMQ's descriptions of topics and groups, and the model's.

use ogive_model::{
    Backoff, BackoffKind, ExponentialBackoff, GroupSettings, ListedBackoff, Permission, StaticQueues, TopicSettings,
};

use super::{CustomizedRetry, ExponentialRetry, GroupConfig, QueueMapping, RetryKind, RetryPolicy, TopicConfig};

impl From<TopicConfig> for TopicSettings {
    fn from(config: TopicConfig) -> Self {
        Self {
            name: config.topic_name,
            read_queues: config.read_queue_nums,
            write_queues: config.write_queue_nums,
            permission: Permission(config.perm),
            filter_type: config.topic_filter_type,
            flags: config.topic_sys_flag,
            is_ordered: config.order,
            attributes: config.attributes,
            static_queues: config.queue_mapping.map(|mapping| Box::new((*mapping).into())),
        }
    }
}

impl From<TopicSettings> for TopicConfig {
    fn from(settings: TopicSettings) -> Self {
        Self {
            topic_name: settings.name,
            read_queue_nums: settings.read_queues,
            write_queue_nums: settings.write_queues,
            perm: settings.permission.0,
            topic_filter_type: settings.filter_type,
            topic_sys_flag: settings.flags,
            order: settings.is_ordered,
            attributes: settings.attributes,
            queue_mapping: settings.static_queues.map(|queues| Box::new((*queues).into())),
        }
    }
}

impl From<QueueMapping> for StaticQueues {
    fn from(QueueMapping { topic, scope, total_queues, bname, epoch, curr_id_map }: QueueMapping) -> Self {
        Self { topic, scope, total: total_queues, shard: bname, epoch, queues: curr_id_map }
    }
}

impl From<StaticQueues> for QueueMapping {
    fn from(StaticQueues { topic, scope, total, shard, epoch, queues }: StaticQueues) -> Self {
        Self { topic, scope, total_queues: total, bname: shard, epoch, curr_id_map: queues }
    }
}

impl From<GroupConfig> for GroupSettings {
    fn from(config: GroupConfig) -> Self {
        Self {
            name: config.group_name,
            may_consume: config.consume_enable,
            may_start_at_first: config.consume_from_min_enable,
            may_broadcast: config.consume_broadcast_enable,
            is_ordered: config.consume_message_orderly,
            retry_queues: config.retry_queue_nums,
            max_retries: config.retry_max_times,
            backoff: config.group_retry_policy.into(),
            usual_node: config.broker_id,
            node_when_behind: config.which_broker_when_consume_slowly,
            notifies_members: config.notify_consumer_ids_changed_enable,
            flags: config.group_sys_flag,
            consume_timeout_minutes: config.consume_timeout_minute,
            attributes: config.attributes,
        }
    }
}

impl From<GroupSettings> for GroupConfig {
    fn from(settings: GroupSettings) -> Self {
        Self {
            group_name: settings.name,
            consume_enable: settings.may_consume,
            consume_from_min_enable: settings.may_start_at_first,
            consume_broadcast_enable: settings.may_broadcast,
            consume_message_orderly: settings.is_ordered,
            retry_queue_nums: settings.retry_queues,
            retry_max_times: settings.max_retries,
            group_retry_policy: settings.backoff.into(),
            broker_id: settings.usual_node,
            which_broker_when_consume_slowly: settings.node_when_behind,
            notify_consumer_ids_changed_enable: settings.notifies_members,
            group_sys_flag: settings.flags,
            consume_timeout_minute: settings.consume_timeout_minutes,
            attributes: settings.attributes,
        }
    }
}

impl From<RetryPolicy> for Backoff {
    fn from(policy: RetryPolicy) -> Self {
        Self {
            kind: match policy.kind {
                RetryKind::Exponential => BackoffKind::Exponential,
                RetryKind::Customized => BackoffKind::Listed,
            },
            listed: policy.customized_retry_policy.map(|own| ListedBackoff { waits_ms: own.next }),
            exponential: policy.exponential_retry_policy.map(|growth| ExponentialBackoff {
                first_ms: growth.initial,
                max_ms: growth.max,
                multiplier: growth.multiplier,
            }),
        }
    }
}

impl From<Backoff> for RetryPolicy {
    fn from(backoff: Backoff) -> Self {
        Self {
            kind: match backoff.kind {
                BackoffKind::Exponential => RetryKind::Exponential,
                BackoffKind::Listed => RetryKind::Customized,
            },
            customized_retry_policy: backoff.listed.map(|listed| CustomizedRetry { next: listed.waits_ms }),
            exponential_retry_policy: backoff.exponential.map(|growth| ExponentialRetry {
                initial: growth.first_ms,
                max: growth.max_ms,
                multiplier: growth.multiplier,
            }),
        }
    }
}
