//! Users: records in the log, each with its grants.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ogive_protocol::signature::Password;
use serde::{Deserialize, Serialize};

use super::{Access, Grant, Sources};
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::state::Change;
use crate::{Broker, Cause, Pending, Result};

const MAX_USERS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 256;
/// A user with all its grants: about 2,000 of them, which every request of the user is compared with.
const MAX_USER_BYTES: usize = 64 << 10;

/// Someone who may connect.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// RocketMQ also calls it the access key.
    pub name: String,
    /// RocketMQ also calls it the secret key. No reply may hold it.
    pub password: Password,
    /// May do anything.
    pub is_super: bool,
    /// May do nothing.
    pub is_disabled: bool,
    /// What it may do otherwise.
    pub grants: Vec<Grant>,
    /// From here its name alone is enough, for anything. Only the users of a 4.x file have any.
    #[serde(skip)]
    pub trusted: Sources,
}

impl User {
    /// Refuses a name or a password that no client could use.
    pub fn check(&self) -> Result<()> {
        let (name, password) = (&self.name, &self.password.0);
        // These end the name in the headers of gRPC and HTTP.
        let fits = |c: char| !c.is_control() && !c.is_whitespace() && !":,/=".contains(c);
        ensure!(
            (1..=MAX_TEXT_BYTES).contains(&name.len()) && name.chars().all(fits),
            Invalid,
            "a user's name has 1 to {MAX_TEXT_BYTES} bytes and no space or any of :,/= but is {name:.300?}"
        );
        let size = password.len();
        ensure!(
            (1..=MAX_TEXT_BYTES).contains(&size),
            Invalid,
            "user {name} needs a password of 1 to {MAX_TEXT_BYTES} bytes"
        );
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Users(BTreeMap<String, Arc<User>>);

impl Users {
    pub fn put(&mut self, user: User) {
        self.0.insert(user.name.clone(), Arc::new(user));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.0.values().map(|user| Change::User(User::clone(user).into()))
    }
}

impl Access {
    /// The file's account of this name, unless another user hides it.
    fn account(&self, name: &str, logged: &Users) -> Option<&Arc<User>> {
        let is_hidden = self.file_is_secondary && (logged.0.contains_key(name) || self.initial.contains_key(name));
        self.listed.get(name).filter(|_| !is_hidden)
    }
}

impl Step<'_> {
    fn put_user(&mut self, user: User) -> Result<()> {
        user.check()?;
        let (users, name) = (&self.state.users.0, &user.name);
        ensure!(
            users.len() < MAX_USERS || users.contains_key(name),
            Invalid,
            "a broker holds at most {MAX_USERS} users"
        );
        let size = postcard::experimental::serialized_size(&user).unwrap_or(usize::MAX);
        ensure!(
            size <= MAX_USER_BYTES,
            Invalid,
            "the grants of user {name} exceed {MAX_USER_BYTES} bytes: use prefixes"
        );
        self.change(Change::User(user.into()));
        Ok(())
    }
}

impl Broker {
    /// A user: from the file, else from the log, else from the configuration.
    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        let access = self.access.load();
        let logged = &self.state.read().users;
        access.account(name, logged).or_else(|| logged.0.get(name)).or_else(|| access.initial.get(name)).cloned()
    }

    /// Every user, by name.
    pub fn users(&self) -> Vec<Arc<User>> {
        let access = self.access.load();
        let logged = &self.state.read().users;
        let accounts = access.listed.iter().filter(|(name, _)| access.account(name, logged).is_some());
        let all: BTreeMap<_, _> = access.initial.iter().chain(&logged.0).chain(accounts).collect();
        all.into_values().cloned().collect()
    }

    /// Adds a user whose name is not taken. One that exists just so is no error, since tools tell each node of a group.
    pub fn create_user(&self, user: User) -> Pending<()> {
        let access = self.access.load_full();
        self.write(0, move |step| {
            let is_same = |old: &Arc<User>| {
                (old.is_super, old.is_disabled) == (user.is_super, user.is_disabled)
                    && old.password.is(&user.password.0)
            };
            if step.state.users.0.get(&user.name).is_some_and(is_same) {
                return Ok(());
            }
            let is_taken =
                [&access.listed, &access.initial, &step.state.users.0].map(|all| all.contains_key(&user.name));
            ensure!(!is_taken.contains(&true), TooLate, "user {} exists already", user.name);
            step.put_user(user)
        })
    }

    /// Changes a user, all but its name.
    pub fn change_user(
        &self,
        name: &str,
        change: impl FnOnce(&mut User) -> Result<()> + Send + 'static,
    ) -> Pending<()> {
        let (access, name) = (self.access.load_full(), name.to_owned());
        self.write(MAX_USER_BYTES, move |step| {
            let is_account = access.account(&name, &step.state.users).is_some();
            ensure!(!is_account, Forbidden, "user {name} is in the ACL file: change it there");
            let old = step.state.users.0.get(&name).or(access.initial.get(&name));
            let mut user =
                User::clone(old.ok_or_else(|| Cause::Invalid.because(format!("user {name} does not exist")))?);
            change(&mut user)?;
            step.put_user(User { name, ..user })
        })
    }

    /// Adds grants. What they say about a resource replaces what was said about it before.
    pub fn grant(&self, name: &str, grants: Vec<Grant>) -> Pending<()> {
        let replaced: HashSet<_> = grants.iter().map(|new| (new.is_default, new.resource().to_owned())).collect();
        self.change_user(name, move |user| {
            user.grants.retain(|old| !replaced.contains(&(old.is_default, old.resource().into())));
            user.grants.extend(grants);
            Ok(())
        })
    }

    /// Deletes a user and its grants. One that does not exist is no error.
    pub fn delete_user(&self, name: &str) -> Pending<()> {
        let (access, name) = (self.access.load_full(), name.to_owned());
        self.write(0, move |step| {
            let is_configured = access.listed.contains_key(&name) || access.initial.contains_key(&name);
            ensure!(!is_configured, Forbidden, "user {name} is in the broker's configuration: take it out there first");
            if step.state.users.0.contains_key(&name) {
                step.change(Change::UserDeleted { name });
            }
            Ok(())
        })
    }

    /// Logs the configuration's users that are not in the log, so that they outlast their keys.
    pub(crate) fn adopt_users(&self) {
        for user in self.access.load().initial.values().cloned() {
            if !self.state.read().users.0.contains_key(&user.name) {
                drop(self.write(0, move |step| match step.state.users.0.contains_key(&user.name) {
                    true => Ok(()),
                    false => step.put_user(User::clone(&user)),
                }));
            }
        }
    }
}
