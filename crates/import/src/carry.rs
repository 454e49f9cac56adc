//! Writes what an Apache store holds to an Ogive folder. Each step finds out how far an earlier run has come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::{Result, anyhow, ensure};
use ogive_broker::{Cause, Clock, Seed, SystemClock};
use ogive_protocol::body::{GroupConfig, TopicConfig, perm};
use ogive_protocol::message::{Message, system_flag};
use ogive_protocol::{name, property};
use ogive_store::QueueId;

use crate::pending::{HALF_TOPIC, LEASE_TOPIC_PREFIX, Leases, Pending, VERDICT_TOPIC};
use crate::queue::Queue;
use crate::source::{DELAY_TOPIC, Source};
use crate::{Import, Progress, Report};

/// How much later than its broker's a producer's clock may be.
const CLOCK_SKEW_MS: i64 = 3_600_000;
/// Apache delivers a timer up to this much before it is due.
const EARLY_MS: i64 = 2000;

fn is_apaches_topic(topic: &str) -> bool {
    let own = [name::TEMPLATE_TOPIC, DELAY_TOPIC, HALF_TOPIC, VERDICT_TOPIC, "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT"];
    own.contains(&topic) || topic == "CHECKPOINT_TOPIC" || topic.starts_with("rmq_sys_")
}

fn is_apaches_group(group: &str) -> bool {
    ["TOOLS_CONSUMER", "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "CID_ONS-HTTP-PROXY"].contains(&group)
        || ["CID_RMQ_SYS_", "CID_ONSAPI_"].iter().any(|prefix| group.starts_with(prefix))
}

/// The value, unless it breaks one of Ogive's rules. That is noted, and any other failure ends the import.
fn allowed<T>(result: ogive_broker::Result<T>, what: String, omissions: &mut Vec<String>) -> Result<Option<T>> {
    match result {
        Err(refusal) if matches!(refusal.cause, Cause::Invalid | Cause::Malformed) => {
            omissions.push(format!("{what}: {refusal}"))
        }
        result => return Ok(Some(result?)),
    }
    Ok(None)
}

pub struct Carrier<'a> {
    pub import: &'a Import,
    pub source: Source,
    pub seed: Seed,
    pub report: Report,
}

impl Carrier<'_> {
    pub fn settings(&mut self) -> Result<()> {
        let Source { config, queues, omissions, .. } = &mut self.source;
        for (topic, config) in config.topics.topic_config_table.iter().filter(|(topic, _)| !is_apaches_topic(topic)) {
            if topic == "BenchmarkTest" && queues.keys().all(|(used, _)| used != topic) {
                continue;
            }
            // Up to 4.8, nobody could read dead letters.
            let readable = if topic.starts_with(name::DEAD_LETTER_PREFIX) { perm::READ } else { 0 };
            let perm = config.perm & perm::READ_WRITE | readable;
            let put = self.seed.put_topic(TopicConfig { topic_name: topic.clone(), perm, ..config.clone() });
            if let Some(refused) = allowed(put, format!("topic {topic}"), omissions)? {
                omissions.extend(refused.iter().map(|cause| format!("topic {topic}'s attribute {cause}")));
                self.report.topics += 1;
            }
        }
        let groups = &config.groups.subscription_group_table;
        for (group, config) in groups.iter().filter(|(group, _)| !is_apaches_group(group)) {
            omissions.extend(config.attributes.keys().map(|name| format!("group {group}'s attribute {name}")));
            let config = GroupConfig { group_name: group.clone(), attributes: BTreeMap::new(), ..config.clone() };
            self.report.groups +=
                allowed(self.seed.put_group(&config), format!("group {group}"), omissions)?.iter().len();
        }
        Ok(())
    }

    /// Takes the messages of all queues in the order of the log, so that it is read once from front to back.
    pub fn messages(&mut self, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let Source { log, queues, omissions, damage, .. } = &mut self.source;
        let (mut carried, mut left_out) = (Vec::<(&mut Queue, QueueId)>::new(), BTreeMap::<String, u64>::new());
        let (mut next, mut done) = (BinaryHeap::new(), 0);
        for queue in queues.values_mut().filter(|queue| !is_apaches_topic(&queue.topic)) {
            let count = queue.bounds.end - queue.bounds.start;
            let Some(id) = self.seed.queue(&queue.topic, queue.number) else {
                *left_out.entry(queue.topic.clone()).or_default() += count;
                continue;
            };
            let offset = self.seed.begin(id, queue.bounds.start)?;
            self.report.messages += count;
            self.report.dead_letters += if queue.topic.starts_with(name::DEAD_LETTER_PREFIX) { count } else { 0 };
            done += offset.saturating_sub(queue.bounds.start);
            if offset < queue.bounds.end {
                next.push(Reverse((queue.entry(offset)?.position, carried.len(), offset)));
            }
            carried.push((queue, id));
        }
        left_out.retain(|_, count| *count > 0);
        omissions
            .extend(left_out.iter().map(|(topic, count)| format!("{count} messages of {topic}, which is no topic")));

        let now_ms = SystemClock::default().wall_ms();
        while let Some(Reverse((_, index, offset))) = next.pop()
            && let Some((queue, id)) = carried.get_mut(index)
        {
            match queue.read(log, offset)? {
                Ok(message) => {
                    let store_host = self.import.store_host.unwrap_or(message.store_host);
                    // A clock that once ran ahead must not set the store time, which never falls again.
                    self.seed.enqueue(*id, &Message { store_host, ..message }, message.stamp.stored_ms.min(now_ms))?;
                }
                Err(cause) => {
                    damage.note(cause)?;
                    self.seed.lose(*id)?;
                }
            }
            if offset + 1 < queue.bounds.end {
                next.push(Reverse((queue.entry(offset + 1)?.position, index, offset + 1)));
            }
            done += 1;
            progress(Progress { done, total: self.report.messages });
        }
        Ok(self.seed.seal()?)
    }

    /// Apache notes what it has delivered only every few seconds, so each is first looked for in its queue.
    pub fn pending(&mut self) -> Result<()> {
        let (mut waiting, mut homeless) = (Vec::new(), BTreeMap::<String, u64>::new());
        let mut leases = Leases::default();
        for pending in self.source.pending()? {
            let message = self.source.log.read(pending.position, |_| true)?.map_err(|cause| anyhow!(cause))?;
            let topic = message.property(property::REAL_TOPIC).unwrap_or_default();
            let number = message.property(property::REAL_QUEUE).and_then(|queue| queue.parse().ok()).unwrap_or(0);
            let since_ms = pending
                .due_ms
                .map_or(message.born_ms.saturating_sub(CLOCK_SKEW_MS), |due_ms| due_ms.saturating_sub(EARLY_MS));
            match self.seed.queue(topic, number) {
                Some(queue) if self.seed.has_delivered(queue.topic, &message, since_ms)? => {}
                Some(queue) => waiting.push((pending, queue)),
                None if topic.starts_with(LEASE_TOPIC_PREFIX) => leases.note(&message),
                None if is_apaches_topic(topic) => {}
                None => *homeless.entry(topic.into()).or_default() += 1,
            }
        }
        let homeless =
            homeless.iter().map(|(topic, count)| format!("{count} pending messages for {topic}, which is no topic"));
        self.source.omissions.extend(homeless);
        self.report.timers = waiting.iter().filter(|(pending, _)| pending.due_ms.is_some()).count();
        self.report.transactions = waiting.len() - self.report.timers;

        let done = self.seed.store().totals().timers + self.seed.transactions();
        for (Pending { position, due_ms }, queue) in waiting.into_iter().skip(done) {
            let message = self.source.log.read(position, |_| true)?.map_err(|cause| anyhow!(cause))?;
            let topic = message.property(property::REAL_TOPIC).unwrap_or_default();
            let message =
                Message { topic, store_host: self.import.store_host.unwrap_or(message.store_host), ..message };
            if let Some(due_ms) = due_ms {
                self.seed.schedule(queue, &message, due_ms)?;
            } else {
                let system_flag = message.system_flag & !system_flag::TRANSACTION | system_flag::HALF;
                let group = message.property(property::PRODUCER_GROUP).unwrap_or_default();
                self.seed.prepare(queue, &Message { system_flag, ..message }, group)?;
            }
        }
        self.source.rewind_to_leases(leases)
    }

    /// Returns the offsets that were set.
    pub fn progress(&mut self) -> Result<Vec<(String, QueueId, u64)>> {
        let (Source { config, queues, omissions, .. }, mut set) = (&mut self.source, Vec::new());
        for (reader, offsets) in &config.offsets {
            let Some((topic, group)) = reader.split_once('@').filter(|(_, group)| !is_apaches_group(group)) else {
                continue;
            };
            let (mut carried, mut unread) = (Vec::new(), 0);
            for (number, offset) in
                offsets.iter().filter_map(|(at, offset)| u32::try_from(*at).ok().zip(u64::try_from(*offset).ok()))
            {
                let bounds = queues.get(&(topic.into(), number)).map_or(0..0, |queue| queue.bounds.clone());
                unread += bounds.end.saturating_sub(offset.max(bounds.start));
                carried.extend(self.seed.queue(topic, number).map(|queue| (queue, offset.min(bounds.end))));
            }
            if unread > 0
                && topic.strip_prefix(&name::retry_topic(group)).is_some_and(|rest| rest.starts_with(['_', '+']))
            {
                omissions.push(format!("the redelivery of {unread} messages in {topic} to the popping group {group}"));
            }
            let what = format!("the offsets of {reader}");
            if !carried.is_empty() && allowed(self.seed.set_offsets(group, carried.clone()), what, omissions)?.is_some()
            {
                set.extend(carried.into_iter().map(|(queue, offset)| (group.to_owned(), queue, offset)));
            }
        }
        self.report.offsets = set.len();
        Ok(set)
    }

    /// Opens the folder anew, as a broker will, and compares it with the store.
    pub fn verify(self, offsets: &[(String, QueueId, u64)]) -> Result<Report> {
        let Self { import, mut source, seed, mut report } = self;
        seed.close()?;
        let seed = Seed::open(&import.to)?;
        for Queue { topic, number, bounds, .. } in source.queues.values() {
            let Some(id) = seed.queue(topic, *number) else { continue };
            let found = seed.store().bounds(id);
            ensure!(found == *bounds, "queue {number} of {topic} has offsets {found:?}, and in the store {bounds:?}");
            for lost in seed.lost(id)? {
                report.messages -= lost.end - lost.start;
                let (first, last) = (lost.start, lost.end - 1);
                source
                    .omissions
                    .push(format!("offsets {first} to {last} of queue {number} of {topic}, which are damaged"));
            }
        }
        for (group, queue, offset) in offsets {
            ensure!(seed.offset(group, *queue) == Some(*offset), "an offset of group {group} has not arrived");
        }
        let totals = seed.store().totals();
        let (found, wanted) = ((totals.timers, seed.transactions()), (report.timers, report.transactions));
        ensure!(found == wanted, "the timers and transactions are {found:?}, and in the store {wanted:?}");
        seed.close()?;

        let unnamed = source.damage.count - source.damage.causes.len() as u64;
        report.omissions = source.omissions;
        report.omissions.extend(source.damage.causes);
        report.omissions.extend((unnamed > 0).then(|| format!("{unnamed} more messages that cannot be read")));
        Ok(Report { bytes: totals.bytes, oldest_ms: totals.earliest_ms, ..report })
    }
}
