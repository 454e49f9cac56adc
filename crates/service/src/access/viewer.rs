//! What a list shows to whoever asks for it: nothing that a request for that one item would be refused.

use ogive_model::access::{Actions, Resource};
use ogive_model::name;

use super::Caller;

/// The one for whom a list is made. The default is the node itself, which sees everything.
#[derive(Debug, Clone, Default)]
pub struct Viewer(Option<Caller>);

impl From<Caller> for Viewer {
    fn from(caller: Caller) -> Self {
        Self(Some(caller).filter(Caller::needs_grants))
    }
}

impl Viewer {
    /// Whether nothing is left out for it.
    pub fn sees_all(&self) -> bool {
        self.0.is_none()
    }

    fn can(&self, actions: Actions, resource: Resource<'_>) -> bool {
        self.0.as_ref().is_none_or(|caller| caller.can(actions, resource))
    }

    /// Whether it may consume as a member of the group.
    pub fn may_join(&self, group: &str) -> bool {
        self.can(Actions::SUB, Resource::Group(group))
    }

    /// Whether the lists of all topics and of all groups include it.
    pub fn lists(&self, resource: Resource<'_>) -> bool {
        self.can(Actions::GET | Actions::LIST, resource) && !self.names_denied_group(resource)
    }

    /// Whether it may be named, with its figures, in an answer about something else. Any allowed action is enough.
    pub fn knows(&self, resource: Resource<'_>) -> bool {
        let uses = [Actions::PUB, Actions::SUB, Actions::CREATE, Actions::UPDATE, Actions::DELETE];
        let is_used = || uses.into_iter().any(|action| self.can(action, resource));
        self.lists(resource) || is_used() && !self.names_denied_group(resource)
    }

    /// Whether it is excepted from a grant for all of its kind.
    fn is_denied(&self, resource: Resource<'_>) -> bool {
        let all = if matches!(resource, Resource::Group(_)) { Resource::Group("*") } else { Resource::Topic("*") };
        !self.knows(resource) && self.knows(all)
    }

    /// A dead-letter topic has grants of its own, but its name gives its group away.
    fn names_denied_group(&self, resource: Resource<'_>) -> bool {
        let Resource::Topic(topic) = resource else { return false };
        topic.strip_prefix(name::DEAD_LETTER_PREFIX).is_some_and(|group| self.is_denied(Resource::Group(group)))
    }

    /// Whether a topic's timers and transactions are shown. They hold ids, keys and tags, so a user who is denied the
    /// topic's messages does not see them either.
    pub fn sees_pending(&self, topic: &str) -> bool {
        let topic = Resource::Topic(topic);
        self.can(Actions::GET, topic) && self.can(Actions::SUB | Actions::GET, topic)
    }

    /// Whether a group's dead letters are counted. A grant for the group or for its dead-letter topic is enough, unless
    /// the other is denied.
    pub fn counts_dead_letters(&self, group: &str) -> bool {
        let topic = name::dead_letter_topic(group);
        let topic = Resource::Topic(&topic);
        self.knows(topic) || self.knows(Resource::Group(group)) && !self.is_denied(topic)
    }
}
