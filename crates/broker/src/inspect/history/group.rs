//! Where a message stands in one group.

use ogive_filter::Selector;
use ogive_model::message::Message;
use ogive_model::{ErrorKind, Offset, QueueId, Result, name};
use ogive_node::Subscription;
use ogive_store::{RecordKind, Wait};

use super::Histories;
use super::copies::{MessageCopy, find_later};
use crate::consume::cohort::routing::{Owner, Routing};
use crate::consume::commits::role::GroupQueue;
use crate::consume::scan::{Candidate, FunctionFilter, Judgement, ScanFilters};
use crate::engine::expiry;
use crate::state::leases::REDRIVE_QUEUE;

/// Where a message stands in one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeliveryStatus {
    /// No consumer has it.
    Waiting,
    /// The group's present filter does not select it.
    FilteredOut,
    /// A consumer has it.
    InFlight,
    /// It has failed, and waits for another attempt.
    Retrying,
    /// The group is past it.
    Consumed,
    /// It is among the group's dead letters.
    Dead,
    /// Its time ran out before the group came to it.
    Expired,
    /// The members broadcast, and keep their places to themselves.
    Unknown,
}

/// One group's part in a message's history.
#[derive(Debug, Clone)]
pub struct GroupHistory {
    /// The group.
    pub group: String,
    /// Where the message stands.
    pub status: DeliveryStatus,
    /// The group's filter, known while it has members. Without it, a message that a filter skipped counts as consumed.
    pub filter: Option<String>,
    /// While it waits, how many messages are before it in its queue.
    pub ahead: u64,
    /// How often it is known to have failed.
    pub failures: u32,
    /// When it was sent back, oldest first. The return of a popped message leaves no trace.
    pub failed_ms: Vec<i64>,
    /// When its retry is due or its lease ends, or when it became a dead letter.
    pub at_ms: Option<i64>,
}

/// The member that speaks for a group about one message.
struct Reader {
    subscription: Subscription,
    is_broadcasting: bool,
}

/// What a group's failures on a message have left, oldest first.
struct Failures {
    /// The timers and the queued copies of its retries, and the copies that a redrive gave back.
    retries: Vec<MessageCopy>,
    dead_letters: Vec<MessageCopy>,
}

impl Histories {
    /// Blocks.
    pub(super) fn in_group(&self, group: String, queue: QueueId, message: &Message<'_>) -> Result<GroupHistory> {
        let reader = self.reader_of(&group, message);
        let Failures { retries, dead_letters } = self.failures_of(&group, message)?;
        let mut history = GroupHistory {
            group,
            status: DeliveryStatus::Unknown,
            filter: reader.as_ref().map(|reader| reader.subscription.expression.clone()),
            ahead: 0,
            failures: retries.iter().chain(&dead_letters).map(|copy| copy.failures).max().unwrap_or(0),
            failed_ms: retries.iter().filter(|copy| copy.timer.is_some()).map(|copy| copy.stored_ms).collect(),
            at_ms: None,
        };

        // The newest copy says where it stands.
        match (retries.last(), dead_letters.last()) {
            (retry, Some(dead)) if retry.is_none_or(|retry| retry.position < dead.position) => {
                history.status = DeliveryStatus::Dead;
                history.at_ms = Some(dead.stored_ms);
            }
            (Some(MessageCopy { queue, offset: Some(offset), .. }), _) => self.locate(&mut history, *queue, *offset)?,
            (Some(retry), _) => {
                history.status = DeliveryStatus::Retrying;
                history.at_ms = retry.timer.map(|timer| timer.due_ms);
            }
            (None, _) => self.locate_original(&mut history, reader, queue, message)?,
        }

        let is_owed = matches!(history.status, DeliveryStatus::Waiting | DeliveryStatus::Retrying);
        if is_owed
            && dead_letters.is_empty()
            && let Some(expires_ms) = expiry::expires_ms(&self.engine, message)
            && expires_ms <= self.engine.now_ms()
        {
            history.status = DeliveryStatus::Expired;
            history.at_ms = Some(expires_ms);
        }
        Ok(history)
    }

    /// The first member that selects the message, or else the first that reads its topic.
    fn reader_of(&self, group: &str, message: &Message<'_>) -> Option<Reader> {
        let members = self.engine.members().consumers(group);
        let consumers = members.iter().filter(|member| member.refusal.is_none()).flat_map(|member| &member.consumer);
        let mut readers = consumers.filter_map(|own| Some((own.broadcasting, own.subscriptions.get(message.topic)?)));
        let candidate = Candidate::new(*message);
        let selecting = readers.clone().find(|(_, own)| own.selector().is_ok_and(|own| own.matches(&candidate)));
        let (is_broadcasting, subscription) = selecting.or_else(|| readers.next())?;
        Some(Reader { subscription: subscription.clone(), is_broadcasting })
    }

    fn failures_of(&self, group: &str, message: &Message<'_>) -> Result<Failures> {
        let engine = &self.engine;
        let mut retries =
            find_later(engine, &name::retry_topic(group), message, &[RecordKind::Timer, RecordKind::Queued])?;
        let dead_letters = find_later(engine, &name::dead_letter_topic(group), message, &[RecordKind::Queued])?;
        let has_left_dead_letters = |dead: &MessageCopy| dead.offset < Some(engine.store().bounds(dead.queue).start);
        if dead_letters.last().is_some_and(has_left_dead_letters) {
            // A group that pops gets it back in its own topic.
            let copies = find_later(engine, message.topic, message, &[RecordKind::Queued])?;
            retries.extend(copies.into_iter().filter(|copy| copy.queue.queue == REDRIVE_QUEUE));
            retries.sort_by_key(|copy| copy.position);
        }
        Ok(Failures { retries, dead_letters })
    }

    /// Says where the group stands with a message that has no copies.
    fn locate_original(
        &self,
        history: &mut GroupHistory,
        reader: Option<Reader>,
        queue: QueueId,
        message: &Message<'_>,
    ) -> Result<()> {
        let routing = self.routing(&history.group, queue);
        let owner =
            routing.map_or(Owner::Nobody, |routing| routing.owner(&Candidate::new(*message), message.stamp.offset));
        let selector = match &reader {
            // Otherwise some cohort selects it, if only one that has no members at the moment.
            Some(reader) if owner == Owner::Nobody => reader.subscription.selector().unwrap_or(Selector::All),
            _ => Selector::All,
        };
        if !self.selects(&history.group, selector, message)? {
            history.status = DeliveryStatus::FilteredOut;
        } else if owner == Owner::Consumed {
            history.status = DeliveryStatus::Consumed;
        } else if !reader.is_some_and(|reader| reader.is_broadcasting) {
            self.locate(history, queue, message.stamp.offset)?;
        }
        Ok(())
    }

    /// How messages are shared, if the group has several cohorts.
    fn routing(&self, group: &str, queue: QueueId) -> Option<Routing> {
        let state = self.engine.state();
        let topic = state.topics.by_id(queue.topic)?;
        Routing::of(&self.engine, &self.commits, &state, GroupQueue { group, topic, queue }, None)
    }

    /// Whether a scan for the group would return the message.
    fn selects(&self, group: &str, selector: Selector, message: &Message<'_>) -> Result<bool> {
        let function = self.engine.state().groups.get(group).and_then(|group| FunctionFilter::of(group, message.topic));
        let filters = ScanFilters { function, ..ScanFilters::of(selector) };
        let store = self.engine.store();
        let entry = store.entry_at(message.stamp.position, Wait::Yes)?;
        Ok(store.read_one(entry, Wait::Yes, |record| filters.judge(&record) == Judgement::Deliver)?)
    }

    /// Says where the group stands with the message at an offset.
    fn locate(&self, history: &mut GroupHistory, queue: QueueId, offset: Offset) -> Result<()> {
        let state = self.engine.state();
        let topic =
            state.topics.by_id(queue.topic).ok_or_else(|| ErrorKind::NoTopic.because("the topic was deleted"))?;
        let backlog = self.backlogs.of(&state, &history.group, topic);
        // A queue that is not readable, such as that of redriven letters, has no backlog of its own.
        let own = backlog.queues.get(queue.queue as usize);
        let (head, next) = own.map_or((Offset::ZERO, Offset::ZERO), |own| (own.head, own.next));
        let leases = state.leases.queue(&history.group, queue);

        let waiting = |failures| if failures > 0 { DeliveryStatus::Retrying } else { DeliveryStatus::Waiting };
        history.status = match leases.and_then(|leases| leases.get(offset)) {
            _ if offset < head => DeliveryStatus::Consumed,
            Some(message) if message.is_visible(self.engine.now_ms()) => {
                history.failures += message.deliveries;
                waiting(history.failures)
            }
            Some(message) => {
                history.failures += message.deliveries.saturating_sub(1);
                history.at_ms = message.lease.map(|lease| lease.until_ms);
                DeliveryStatus::InFlight
            }
            None if leases.is_some_and(|leases| offset < leases.cursor()) => DeliveryStatus::Consumed,
            None if offset < next => DeliveryStatus::InFlight,
            None => waiting(history.failures),
        };
        if history.status == DeliveryStatus::Waiting {
            history.ahead = offset - head;
        }
        Ok(())
    }
}
