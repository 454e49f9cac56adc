//! Who is connected, and in which groups. Nothing here is logged: clients repeat it in each heartbeat.
//!
//! A clustering group has one offset a queue, so its members must want the same messages. The longest-standing
//! member's subscriptions hold. One that differs is refused, and takes over when those before it have left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use ogive_filter::Selector;
use ogive_protocol::name;
use ogive_store::QueueId;

use crate::refusal::ensure;
use crate::{Broker, Cause, Client, Pending, Refusal, Result, Subscription};

/// The most groups that one connection may be in.
const MAX_GROUPS: usize = 20_000;
const MAX_CLIENT_ID_BYTES: usize = 1024;
pub(crate) const MAX_PRODUCER_GROUP_BYTES: usize = 255;

/// How a member consumes.
#[derive(Debug, Clone)]
pub struct Consumer {
    /// It pulls by itself and hands messages to a listener.
    pub push: bool,
    /// It reads every queue and keeps its own offsets.
    pub broadcasting: bool,
    /// It only pops, so no queues are divided for it.
    pub pops: bool,
    /// Where it starts in a queue with no offset, in RocketMQ's words.
    pub start: String,
    /// By topic.
    pub subscriptions: BTreeMap<String, Subscription>,
}

impl Consumer {
    /// `pop`, `push` or `pull`.
    pub fn mode(&self) -> &'static str {
        match self {
            Self { pops: true, .. } => "pop",
            Self { push: true, .. } => "push",
            _ => "pull",
        }
    }

    /// Its subscriptions, but for those to retry topics.
    pub fn topics(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.subscriptions.iter().filter(|(topic, _)| !topic.starts_with(name::RETRY_PREFIX))
    }

    /// Whether its queues are a share of the group's. One that names no topic picks its queues by hand.
    fn shares_queues(&self) -> bool {
        !self.broadcasting && !self.pops && self.topics().next().is_some()
    }

    fn wants_same(&self, other: &Self) -> bool {
        self.topics().count() == other.topics().count()
            && self.topics().zip(other.topics()).all(|(a, b)| a.0 == b.0 && a.1.selects_same(b.1))
    }

    /// Those with their filters, for people.
    pub fn describe(&self) -> String {
        self.topics().map(|(topic, wanted)| format!("{topic} ({})", wanted.expression)).collect::<Vec<_>>().join(", ")
    }
}

/// What a client says of itself.
#[derive(Debug, Clone, Default)]
pub struct Heartbeat {
    /// Its id, by which its groups divide queues.
    pub client_id: String,
    /// Its programming language.
    pub language: &'static str,
    /// Its release, as an ordinal.
    pub version: i32,
    /// Its producer groups.
    pub producers: Vec<String>,
    /// Its consumer groups.
    pub consumers: Vec<(String, Consumer)>,
}

/// A client in a group.
#[derive(Clone)]
pub struct Member {
    /// Its connection.
    pub client: Arc<Client>,
    /// Its id.
    pub client_id: String,
    /// Its programming language.
    pub language: &'static str,
    /// Its release, as an ordinal.
    pub version: i32,
    /// Nothing, in a producer group.
    pub consumer: Option<Arc<Consumer>>,
    /// Why it gets no queues, while its subscriptions conflict with the group's.
    pub refusal: Option<Refusal>,
    /// It was not always refused, so it may hold queues.
    was_admitted: bool,
    heard_at: Duration,
}

#[derive(Default)]
pub(crate) struct Roster {
    /// Longest-standing first.
    members: Vec<Member>,
    /// Queues in which the members were left to choose their own start.
    pub free_starts: HashSet<QueueId>,
}

impl Roster {
    /// The member whose subscriptions are the group's.
    pub fn senior(&self) -> Option<&Member> {
        let shares = |member: &&Member| member.consumer.as_ref().is_some_and(|consumer| consumer.shares_queues());
        self.members.iter().find(shares).or(self.members.first())
    }

    pub fn member(&self, client: &Client) -> Option<&Member> {
        self.members.iter().find(|member| member.client.number == client.number)
    }

    /// Returns whether the queues must be divided anew.
    fn put(&mut self, member: Member) -> bool {
        let Some(known) = self.members.iter_mut().find(|known| known.client.number == member.client.number) else {
            // A client that reconnects keeps its standing.
            let before = self.members.iter().position(|known| known.client_id == member.client_id);
            self.members.insert(before.unwrap_or(self.members.len()), member);
            return true;
        };
        let alike = |(a, b): (&Arc<Consumer>, &Arc<Consumer>)| a.broadcasting == b.broadcasting && a.wants_same(b);
        let same = known.client_id == member.client_id
            && known.consumer.as_ref().zip(member.consumer.as_ref()).is_none_or(alike);
        *known = Member { refusal: known.refusal.take(), was_admitted: known.was_admitted, ..member };
        !same
    }

    /// Decides who is refused, and tells all members, a newcomer too.
    fn settle(&mut self, group: &str) {
        let Some(Member { client_id: senior_id, consumer: Some(senior), .. }) = self.senior().cloned() else { return };
        for member in &mut self.members {
            let differing = member.consumer.as_ref().filter(|own| own.shares_queues() && !own.wants_same(&senior));
            let refusal = differing.map(|own| {
                let (id, own, senior) = (&member.client_id, own.describe(), senior.describe());
                Cause::Forbidden.because(format!(
                    "subscription conflict in group {group}: {id} subscribes to {own}, but {senior_id}, which came \
                     first, to {senior}. {id} gets no messages until they agree or those before it have left"
                ))
            });
            if let Some(refusal) = refusal.as_ref().filter(|_| member.refusal.is_none()) {
                tracing::warn!("{}", refusal.text.escape_debug());
            }
            member.was_admitted |= refusal.is_none();
            member.refusal = refusal;
            member.client.link.rebalance(group);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Role {
    Producer(String),
    Consumer(String),
}

#[derive(Default)]
pub(crate) struct Members {
    producers: HashMap<String, Roster>,
    pub consumers: HashMap<String, Roster>,
    roles: HashMap<u64, HashSet<Role>>,
}

impl Members {
    fn rosters<'a>(&mut self, role: &'a Role) -> (&mut HashMap<String, Roster>, &'a String) {
        match role {
            Role::Producer(group) => (&mut self.producers, group),
            Role::Consumer(group) => (&mut self.consumers, group),
        }
    }

    fn join(&mut self, role: Role, member: Member) -> Result<()> {
        let roles = self.roles.entry(member.client.number).or_default();
        ensure!(
            roles.len() < MAX_GROUPS || roles.contains(&role),
            Invalid,
            "a client joins at most {MAX_GROUPS} groups"
        );
        roles.insert(role.clone());
        let (rosters, group) = self.rosters(&role);
        let roster = rosters.entry(group.clone()).or_default();
        if roster.put(member) {
            roster.settle(group);
        }
        Ok(())
    }

    /// Returns the consumer group, if a consumer has left.
    fn leave(&mut self, role: &Role, client: u64) -> Option<String> {
        self.roles.get_mut(&client).map(|roles| roles.remove(role));
        let (rosters, group) = self.rosters(role);
        let roster = rosters.get_mut(group)?;
        let left = roster.members.extract_if(.., |member| member.client.number == client).next()?;
        roster.settle(group);
        if roster.members.is_empty() {
            rosters.remove(group);
        }
        left.consumer.map(|_| group.clone())
    }

    /// Removes the members that have not been heard since `uptime`.
    pub fn expire(&mut self, uptime: Duration) {
        let silent = |rosters: &HashMap<String, Roster>, role: fn(String) -> Role| -> Vec<_> {
            let members =
                rosters.iter().flat_map(|(group, roster)| roster.members.iter().map(move |member| (group, member)));
            let silent = members.filter(|(_, member)| member.heard_at < uptime);
            silent.map(|(group, member)| (role(group.clone()), member.client.number)).collect()
        };
        for (role, client) in
            [silent(&self.producers, Role::Producer), silent(&self.consumers, Role::Consumer)].concat()
        {
            self.leave(&role, client);
        }
    }

    pub fn has(&self, group: &str, client: u64) -> bool {
        self.consumers
            .get(group)
            .is_some_and(|roster| roster.members.iter().any(|member| member.client.number == client))
    }

    /// Members that pop may read different topics, but a topic has one filter: the longest-standing reader's.
    pub fn check_filter(&self, group: &str, topic: &str, client: &Client, selector: &Selector) -> Result<()> {
        let members = self.consumers.get(group).into_iter().flat_map(|roster| &roster.members);
        let mut readers =
            members.filter_map(|member| Some((member, member.consumer.as_ref()?.subscriptions.get(topic)?)));
        let Some((senior, wanted)) = readers.next().filter(|(senior, _)| senior.client.number != client.number) else {
            return Ok(());
        };
        ensure!(
            wanted.selector().ok().is_none_or(|wanted| wanted == *selector),
            Forbidden,
            "subscription conflict in group {group}: {}, which came first, subscribes to {topic} ({}). Others get no messages until they agree or it has left",
            senior.client_id,
            wanted.expression
        );
        Ok(())
    }

    /// Why a connection may neither pull nor commit for a group. A consumer that pulls by hand chooses its queues
    /// itself, so it is only left out when they are divided.
    pub fn refusal(&self, group: &str, client: &Client) -> Option<&Refusal> {
        let member = self.consumers.get(group)?.member(client)?;
        member.refusal.as_ref().filter(|_| member.consumer.as_ref().is_some_and(|consumer| consumer.push))
    }
}

pub(crate) fn check_client_id(id: &str) -> Result<()> {
    ensure!((1..=MAX_CLIENT_ID_BYTES).contains(&id.len()), Invalid, "a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes");
    Ok(())
}

impl Broker {
    /// Puts a client into the groups that it names. The result says when any new groups and retry topics exist.
    /// A group that may not be used is passed over: its pulls say why.
    pub fn heartbeat(&self, client: &Arc<Client>, heartbeat: Heartbeat) -> Result<Option<Pending<()>>> {
        let Heartbeat { client_id, language, version, producers, mut consumers } = heartbeat;
        check_client_id(&client_id)?;
        consumers.retain(|(group, _)| self.use_group(group).is_ok());
        let state = self.state.read();
        let lack_topic = consumers
            .iter()
            .map(|(group, _)| group)
            .filter(|group| state.topics.get(&name::retry_topic(group)).is_none());
        let lack_topic: Vec<String> = lack_topic.cloned().collect();
        drop(state);

        let (client, heard_at) = (client.clone(), self.clock.uptime());
        let member = Member {
            client,
            client_id,
            language,
            version,
            consumer: None,
            refusal: None,
            was_admitted: false,
            heard_at,
        };
        let mut members = self.members.write();
        for group in producers.into_iter().filter(|group| group.len() <= MAX_PRODUCER_GROUP_BYTES) {
            members.join(Role::Producer(group), member.clone())?;
        }
        for (group, consumer) in consumers {
            members.join(Role::Consumer(group), Member { consumer: Some(Arc::new(consumer)), ..member.clone() })?;
        }
        drop(members);
        Ok((!lack_topic.is_empty()).then(|| {
            self.write(lack_topic.len() << 10, move |step| {
                lack_topic.iter().try_for_each(|group| {
                    let group = step.ensure_group(group)?;
                    step.ensure_retry_topic(&group.config)
                })
            })
        }))
    }

    /// Takes a client out of a producer group, a consumer group, or both.
    pub fn leave(&self, client: &Client, producer_group: Option<&str>, consumer_group: Option<&str>) {
        let roles = [
            producer_group.map(|group| Role::Producer(group.into())),
            consumer_group.map(|group| Role::Consumer(group.into())),
        ];
        self.part(client, roles.into_iter().flatten());
    }

    /// Takes a client out of all its groups.
    pub fn disconnect(&self, client: &Client) {
        let roles = self.members.write().roles.remove(&client.number);
        self.part(client, roles.into_iter().flatten());
    }

    fn part(&self, client: &Client, roles: impl Iterator<Item = Role>) {
        for role in roles {
            let left = self.members.write().leave(&role, client.number);
            left.into_iter().for_each(|group| self.release_leases(group, client.number));
        }
    }

    /// The ids among which a group's queues are divided. A refused member that holds no queues is told why instead;
    /// one that may hold some needs the list, to see that it must give them up.
    pub fn member_ids(&self, client: &Client, group: &str) -> Result<Vec<String>> {
        let members = self.members.read();
        let Some(roster) = members.consumers.get(group) else { return Ok(Vec::new()) };
        if let Some(Member { refusal: Some(refusal), was_admitted: false, .. }) = roster.member(client) {
            return Err(refusal.clone());
        }
        let admitted = roster.members.iter().filter(|member| member.refusal.is_none());
        Ok(admitted.map(|member| member.client_id.clone()).collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// A consumer group's members, the refused ones too, longest-standing first.
    pub fn consumers(&self, group: &str) -> Vec<Member> {
        self.members.read().consumers.get(group).map(|roster| roster.members.clone()).unwrap_or_default()
    }

    /// A producer group's members.
    pub fn producers(&self, group: &str) -> Vec<Member> {
        self.members.read().producers.get(group).map(|roster| roster.members.clone()).unwrap_or_default()
    }

    /// Every producer group's members, each with how long it has been silent.
    pub fn all_producers(&self) -> Vec<(String, Member, Duration)> {
        let (members, uptime) = (self.members.read(), self.clock.uptime());
        let all = members
            .producers
            .iter()
            .flat_map(|(group, roster)| roster.members.iter().map(move |member| (group, member)));
        all.map(|(group, member)| (group.clone(), member.clone(), uptime.saturating_sub(member.heard_at))).collect()
    }

    /// The newest connection of the producer with this id. Anyone can claim an id, so one that several users claim is
    /// nobody's.
    pub fn producer(&self, client_id: &str) -> Option<Arc<Client>> {
        let members = self.members.read();
        let all = members.producers.values().flat_map(|roster| &roster.members);
        let mut named = all.filter(|member| member.client_id == client_id).map(|member| &member.client);
        let newest = named.clone().max_by_key(|client| client.number)?;
        named.all(|client| client.link.user() == newest.link.user()).then(|| newest.clone())
    }
}
