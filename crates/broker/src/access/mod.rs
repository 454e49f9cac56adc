//! Access control: who is asking, and whether they may. Each protocol checks its own kind of proof, and says which
//! actions a request takes.

mod grant;
mod sources;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_protocol::Source;
use ogive_protocol::message::Message;
use ogive_protocol::signature::Password;

pub use self::grant::{Actions, Grant, Resource};
pub use self::sources::Sources;
pub use self::user::User;
pub(crate) use self::user::Users;
use crate::refusal::ensure;
use crate::{Broker, Cause, Client, Result};

/// What the configuration says about access. The default checks nothing.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// A request needs a user.
    pub authenticates: bool,
    /// The user needs a grant, too.
    pub authorizes: bool,
    /// Users that are put in the log unless it has them.
    pub initial: BTreeMap<String, Arc<User>>,
    /// Users that a file lists, and that last only while it does.
    pub listed: BTreeMap<String, Arc<User>>,
    /// The white addresses of that file. Nothing from here is checked.
    pub trusted: Sources,
    /// The users of 5.x are on as well. Then no white address counts, and a user of the log or the configuration wins
    /// over the file's account of the same name.
    pub file_is_secondary: bool,
    /// The kinds of request, by their codes, that need no user.
    pub unauthenticated: Vec<String>,
    /// Those that need no grant.
    pub unauthorized: Vec<String>,
    /// What other brokers know, which may then speak for their clients.
    pub cluster_secret: Option<Password>,
}

impl Access {
    /// Whether anything may be done from this address without a user.
    pub fn is_white(&self, source: Source) -> bool {
        self.is_among_white(&self.trusted, source)
    }

    fn is_among_white(&self, addresses: &Sources, source: Source) -> bool {
        !self.file_is_secondary && source.satisfies(|address| addresses.contains(address))
    }
}

/// Who makes a request, and from where. It does not follow changes to the user, so keep it only briefly.
#[derive(Debug, Clone)]
pub struct Caller {
    user: Arc<User>,
    source: Source,
    cluster: String,
    is_super: bool,
    needs_grants: bool,
}

impl Caller {
    /// The user's name, or nothing where none was needed.
    pub fn name(&self) -> &str {
        &self.user.name
    }

    /// Where it is.
    pub fn source(&self) -> Source {
        self.source
    }

    /// Whether it is the user `name`, for whose password `proves` holds.
    pub fn is(&self, name: &str, proves: impl FnOnce(&Password) -> bool) -> bool {
        !name.is_empty() && name == self.name() && proves(&self.user.password)
    }

    /// Whether [`Caller::may`] can refuse.
    pub fn needs_grants(&self) -> bool {
        self.needs_grants && !self.is_super
    }

    /// Whether one of `actions` is allowed.
    pub fn can(&self, actions: Actions, resource: Resource<'_>) -> bool {
        let allows = |address| grant::allow(&self.user.grants, actions, resource.named(&self.cluster), address);
        !self.needs_grants() || self.source.satisfies(allows)
    }

    /// Refuses unless one of `actions` is allowed.
    pub fn may(&self, actions: Actions, resource: Resource<'_>) -> Result<()> {
        ensure!(
            self.can(actions, resource),
            Forbidden,
            "user {:?} at {} lacks the permission {} on {}",
            self.name(),
            self.source,
            actions.names().join(" or "),
            resource.named(&self.cluster)
        );
        Ok(())
    }

    /// Refuses anyone but a super user, saying `what` takes one.
    pub fn must_be_super(&self, what: impl std::fmt::Display) -> Result<()> {
        ensure!(self.is_super, Forbidden, "{what} takes a super user, and {:?} is none", self.name());
        Ok(())
    }
}

impl Broker {
    /// Sets who may do what. Whether anything is checked must be settled before clients connect.
    pub fn protect(&self, access: Access) {
        self.access.store(Arc::new(access));
        self.adopt_users();
    }

    /// What the configuration says about access.
    pub fn protection(&self) -> arc_swap::Guard<Arc<Access>> {
        self.access.load()
    }

    /// The caller at `source` who claims the user `name`, if `proves` holds for that user's password. While nothing
    /// authenticates, anyone is a super user.
    pub fn authenticate(&self, name: &str, source: Source, proves: impl FnOnce(&Password) -> bool) -> Result<Caller> {
        let access = self.access.load();
        if !access.authenticates || access.is_white(source) {
            return Ok(Caller { is_super: true, ..self.stranger(source) });
        }
        ensure!(
            !name.is_empty(),
            Forbidden,
            "this broker needs a user's name and password (access key and secret key)"
        );
        let user = self.user(name);
        let is_trusted = user.as_ref().is_some_and(|user| access.is_among_white(&user.trusted, source));
        // A name that does not exist takes the same time, and gets the same answer.
        let is_proven = is_trusted || proves(user.as_ref().map_or(&Password::default(), |user| &user.password));
        let wrong = || Cause::Forbidden.because(format!("user {name:.300?} does not exist, or has another password"));
        let user = user.filter(|_| is_proven).ok_or_else(wrong)?;
        ensure!(!user.is_disabled, Forbidden, "user {name} is disabled");
        Ok(self.caller(is_trusted || user.is_super, user, source))
    }

    /// The caller whose proof another layer or node has checked, as its user is now.
    pub fn recognize(&self, name: &str, source: Source) -> Result<Caller> {
        self.authenticate(name, source, |_| true)
    }

    /// `caller` as it is now, if its user has changed since. Its proof counts only while the password is the same.
    pub fn changed_caller(&self, caller: &Caller) -> Result<Option<Caller>> {
        if caller.name().is_empty() || self.user(caller.name()).is_some_and(|now| Arc::ptr_eq(&now, &caller.user)) {
            return Ok(None);
        }
        self.authenticate(caller.name(), caller.source, |password| *password == caller.user.password).map(Some)
    }

    /// A caller with no user and no grant.
    pub fn stranger(&self, source: Source) -> Caller {
        self.caller(false, Arc::default(), source)
    }

    fn caller(&self, is_super: bool, user: Arc<User>, source: Source) -> Caller {
        let (cluster, needs_grants) = (self.settings().cluster.clone(), self.access.load().authorizes);
        Caller { user, source, cluster, is_super, needs_grants }
    }

    /// Refuses unless one of `actions` is allowed on the topic of the message that is stored at `position`.
    pub async fn authorize_at(
        self: &Arc<Self>,
        client: &Client,
        caller: &Caller,
        actions: Actions,
        position: u64,
    ) -> Result<()> {
        if let Some(topic) = self.undecided_topic(position) {
            return caller.may(actions, Resource::Topic(&topic));
        }
        let absent = || Cause::Failed.because(format!("no message is stored at position {position}"));
        let stored = self.message_at(client, position).await?.ok_or_else(absent)?;
        caller.may(actions, Resource::Topic(Message::decode(&mut &stored[..])?.topic))
    }

    fn undecided_topic(&self, position: u64) -> Option<String> {
        let state = self.state.read();
        Some(state.topics.by_id(state.transactions.undecided.get(&position)?.topic)?.name().into())
    }
}
