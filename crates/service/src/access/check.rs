//! The kinds of need that the table names, and what each means.

use std::fmt;

use ogive_model::access::{Actions, Resource};
use ogive_model::{Position, Result, ensure, name};
use ogive_node::Connection;

use super::{AccessControl, Caller, UserChange, Viewer};

/// One need of an operation, without the names that it is about.
#[derive(Debug, Clone, Copy)]
pub struct Need {
    /// The method of [`Check`] that decides it.
    kind: &'static str,
    actions: &'static [Actions],
}

impl Need {
    pub(crate) const fn new(kind: &'static str, actions: &'static [Actions]) -> Self {
        Self { kind, actions }
    }
}

/// As the API's description shows it.
impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self.kind {
            "topic" | "all_topics" | "topic_or_all" | "destination" => "Topic",
            "group" | "all_groups" => "Group",
            "cluster" | "users" => "Cluster",
            "dead_letters" => "the group's dead-letter Topic",
            "existing_dead_letters" => "the group's dead-letter Topic, if it has one",
            "message_at" => "the message's Topic",
            other => return formatter.write_str(&other.replace('_', " ")),
        };
        let actions: Vec<_> = self.actions.iter().flat_map(|action| action.names()).collect();
        write!(formatter, "{} on {subject}", actions.join(" or "))
    }
}

/// One name or several.
pub(crate) trait Names {
    fn each(&self, visit: impl FnMut(&str) -> Result<()>) -> Result<()>;
}

impl Names for String {
    fn each(&self, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        visit(self)
    }
}

impl Names for &str {
    fn each(&self, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        visit(self)
    }
}

impl Names for Vec<&str> {
    fn each(&self, visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        self.iter().copied().try_for_each(visit)
    }
}

/// Puts an operation's needs to its caller. Each method refuses unless its need is met.
pub struct Check<'a> {
    control: &'a AccessControl,
    caller: &'a Caller,
    operation: &'static str,
    /// Whether the needs are checked again once the operation has been held.
    is_held: bool,
    remaining: Remaining,
}

/// The part of a check that cannot be made when an operation arrives.
#[derive(Default)]
pub(crate) struct Remaining {
    /// The operation names a message by its position, and takes these actions on that message's topic.
    at_position: Option<(Actions, Position)>,
    /// What a held operation must still be allowed when its messages come.
    on_topics: Vec<(Actions, String)>,
    on_groups: Vec<(Actions, String)>,
}

impl AccessControl {
    /// Runs an operation's `needs`, and returns what is still to be checked, if anything is.
    #[inline]
    pub(crate) fn check(
        &self,
        caller: &Caller,
        operation: &'static str,
        is_held: bool,
        needs: impl FnOnce(&mut Check<'_>) -> Result<()>,
    ) -> Result<Option<Box<Remaining>>> {
        if caller.user().is_none() {
            return Ok(None);
        }
        let mut check = Check { control: self, caller, operation, is_held, remaining: Remaining::default() };
        if let Err(error) = needs(&mut check) {
            self.log_refusal(operation, caller.source(), &error);
            return Err(error);
        }
        let is_finished = !is_held && check.remaining.at_position.is_none();
        Ok(if is_finished { None } else { Some(Box::new(check.remaining)) })
    }
}

impl Remaining {
    /// Whether it needs a message that a follower may not have yet.
    pub fn needs_message(&self) -> bool {
        self.at_position.is_some()
    }

    /// Makes the check that comes before the operation runs.
    pub async fn before(&self, control: &AccessControl, caller: &Caller, connection: &Connection) -> Result<()> {
        let Some((actions, position)) = self.at_position else { return Ok(()) };
        let topic = control.shard.lookup().topic_at(connection, position).await?;
        caller.require(actions, Resource::Topic(&topic))
    }

    /// Makes the check that comes after a hold.
    pub fn after(&self, control: &AccessControl, caller: &Caller) -> Result<()> {
        if self.on_topics.is_empty() && self.on_groups.is_empty() {
            return Ok(());
        }
        let Some(caller) = control.changed(caller)? else { return Ok(()) };
        for (actions, group) in &self.on_groups {
            caller.require(*actions, Resource::Group(group))?;
        }
        for (actions, topic) in &self.on_topics {
            caller.require(*actions, Resource::Topic(topic))?;
        }
        Ok(())
    }
}

impl Check<'_> {
    /// One of `actions` on each of these topics.
    pub(crate) fn topic(&mut self, topics: &impl Names, actions: Actions) -> Result<()> {
        topics.each(|topic| {
            if self.is_held {
                self.remaining.on_topics.push((actions, topic.into()));
            }
            self.caller.require(actions, Resource::Topic(topic))
        })
    }

    /// One of `actions` on each of these groups.
    pub(crate) fn group(&mut self, groups: &impl Names, actions: Actions) -> Result<()> {
        groups.each(|group| {
            if self.is_held {
                self.remaining.on_groups.push((actions, group.into()));
            }
            self.caller.require(actions, Resource::Group(group))
        })
    }

    /// One of `actions` on the cluster.
    pub(crate) fn cluster(&self, actions: Actions) -> Result<()> {
        self.caller.require(actions, Resource::Cluster)
    }

    /// A grant for all topics. The list still leaves out those that the caller is denied.
    pub(crate) fn all_topics(&self, actions: Actions) -> Result<()> {
        self.caller.require(actions, Resource::Topic("*"))
    }

    /// A grant for all groups. The list still leaves out those that the caller is denied.
    pub(crate) fn all_groups(&self, actions: Actions) -> Result<()> {
        self.caller.require(actions, Resource::Group("*"))
    }

    /// On the topic if one is named. Otherwise on all topics, or `Get` on the cluster.
    pub(crate) fn topic_or_all(&mut self, topic: &Option<String>, actions: Actions) -> Result<()> {
        match topic {
            Some(topic) => self.topic(topic, actions),
            None if self.caller.can(actions, Resource::Topic("*")) => Ok(()),
            None => self.cluster(Actions::GET),
        }
    }

    /// On the topic of a send. A consumer whose retry was refused sends the message to its retry topic itself, and that
    /// takes no more than consuming does.
    pub(crate) fn destination(&mut self, topic: &impl Names, actions: Actions) -> Result<()> {
        topic.each(|topic| {
            let actions = if topic.starts_with(name::RETRY_PREFIX) { Actions::SUB } else { actions };
            self.caller.require(actions, Resource::Topic(topic))
        })
    }

    /// On a group's dead-letter topic.
    pub(crate) fn dead_letters(&mut self, group: &str, actions: Actions) -> Result<()> {
        self.topic(&name::dead_letter_topic(group), actions)
    }

    /// The same, if the group has such a topic.
    pub(crate) fn existing_dead_letters(&mut self, group: &str, actions: Actions) -> Result<()> {
        if self.control.shard.topics().get(&name::dead_letter_topic(group)).is_err() {
            return Ok(());
        }
        self.dead_letters(group, actions)
    }

    /// On the topic of the message at a position. That takes reading, so it is checked just before the operation runs.
    pub(crate) fn message_at(&mut self, position: &Position, actions: Actions) -> Result<()> {
        if self.caller.needs_grants() {
            self.remaining.at_position = Some((actions, *position));
        }
        Ok(())
    }

    /// The caller may [know](Viewer::knows) each of these.
    pub(crate) fn known(&self, resources: &[Resource<'_>]) -> Result<()> {
        let viewer = Viewer::from(self.caller.clone());
        for &resource in resources {
            if let Resource::Topic(name) | Resource::Group(name) = resource {
                let user = self.caller.name();
                ensure!(viewer.knows(resource), Forbidden, "user {user:?} lacks the permission Get on {name:.300?}");
            }
        }
        Ok(())
    }

    /// The caller may know every topic that a group's members read. A member describes itself, so its answer cannot be
    /// filtered.
    pub(crate) fn topics_of_members(&self, group: &str) -> Result<()> {
        let viewer = Viewer::from(self.caller.clone());
        let members = self.control.shard.members().consumers(group);
        let mut topics = members.iter().flat_map(|member| &member.consumer).flat_map(|own| own.subscriptions.keys());
        ensure!(
            topics.all(|topic| viewer.knows(Resource::Topic(topic))),
            Forbidden,
            "user {:?} lacks the permission Get on a topic that group {group} reads",
            self.caller.name()
        );
        Ok(())
    }

    /// On the cluster. Where nothing takes a grant, it takes a super user: users are not left to everyone with a password.
    pub(crate) fn users(&self, actions: Actions) -> Result<()> {
        if self.caller.needs_grants() { self.cluster(actions) } else { self.caller.require_super("managing users") }
    }

    /// A super user, if the user that is changed is one or is to become one.
    pub(crate) fn super_user_for(&self, change: &UserChange) -> Result<()> {
        let is_super = self.control.user(&change.name).is_some_and(|user| user.is_super);
        if is_super || change.is_super == Some(true) {
            return self.caller.require_super("a change to a super user");
        }
        Ok(())
    }

    /// A super user, wherever grants are checked.
    pub(crate) fn super_user(&self) -> Result<()> {
        if self.caller.needs_grants() { self.always_super_user() } else { Ok(()) }
    }

    /// A super user, even where nothing takes a grant.
    pub(crate) fn always_super_user(&self) -> Result<()> {
        self.caller.require_super(self.operation)
    }
}
