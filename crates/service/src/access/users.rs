//! The users of the log, of the configuration and of the ACL file, as one list.

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_broker::{Pending, UserUpdate};
use ogive_model::access::{Password, User};
use ogive_model::{ErrorKind, Result, ensure};

use super::AccessControl;

/// What is to be different about a user. What is not given stays.
#[derive(Debug, Clone, Default)]
pub struct UserChange {
    /// The user.
    pub name: String,
    /// Its password.
    pub password: Option<Password>,
    /// Whether it may do anything.
    pub is_super: Option<bool>,
    /// Whether it may do nothing.
    pub is_disabled: Option<bool>,
}

impl UserChange {
    pub(crate) fn apply_to(self, user: &mut User) {
        user.is_super = self.is_super.unwrap_or(user.is_super);
        user.is_disabled = self.is_disabled.unwrap_or(user.is_disabled);
        if let Some(password) = self.password {
            user.password = password;
        }
    }
}

impl AccessControl {
    /// A user: from the file, else from the log, else from the configuration.
    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        let settings = self.settings();
        let logged = self.user_log.load().users().get(name);
        let account = settings.account(name, logged.is_some()).cloned();
        account.or(logged).or_else(|| settings.initial_users.get(name).cloned())
    }

    /// Every user, by name.
    pub fn users(&self) -> Vec<Arc<User>> {
        let settings = self.settings();
        let logged: BTreeMap<_, _> =
            self.user_log.load().users().list().into_iter().map(|user| (user.name.clone(), user)).collect();
        let accounts = settings.accounts.iter();
        let accounts = accounts.filter(|(name, _)| settings.account(name, logged.contains_key(*name)).is_some());
        // Of two with one name, the later counts.
        let all: BTreeMap<_, _> = settings.initial_users.iter().chain(&logged).chain(accounts).collect();
        all.into_values().cloned().collect()
    }

    /// Adds a user whose name is not taken. One that exists just so is no error, since tools tell each replica.
    pub(crate) fn create_user(&self, user: User) -> Pending<()> {
        let settings = self.settings().clone();
        self.user_log.load().users().update(&user.name.clone(), move |logged| {
            if logged.is_some_and(|logged| has_same_settings(logged, &user)) {
                return Ok(UserUpdate::Keep);
            }
            let is_taken = logged.is_some() || settings.is_configured(&user.name);
            ensure!(!is_taken, TooLate, "user {} exists already", user.name);
            Ok(UserUpdate::Put(user))
        })
    }

    /// Changes a user, all but its name.
    pub(crate) fn change_user(&self, name: String, change: impl FnOnce(&mut User) + Send + 'static) -> Pending<()> {
        let settings = self.settings().clone();
        self.user_log.load().users().update(&name.clone(), move |logged| {
            let is_account = settings.account(&name, logged.is_some()).is_some();
            ensure!(!is_account, Forbidden, "user {name} is in the ACL file: change it there");
            let Some(before) = logged.or(settings.initial_users.get(&name).map(Arc::as_ref)) else {
                return Err(ErrorKind::Invalid.because(format!("user {name} does not exist")));
            };
            let mut user = before.clone();
            change(&mut user);
            Ok(UserUpdate::Put(user))
        })
    }

    /// Deletes a user and its grants. One that does not exist is no error.
    pub(crate) fn delete_user(&self, name: String) -> Pending<()> {
        let is_configured = self.settings().is_configured(&name);
        self.user_log.load().users().update(&name.clone(), move |logged| -> Result<UserUpdate> {
            ensure!(!is_configured, Forbidden, "user {name} is in the broker's configuration: take it out there first");
            Ok(if logged.is_some() { UserUpdate::Delete } else { UserUpdate::Keep })
        })
    }

    /// Logs the configuration's users that are not in the log, so that they outlast their keys.
    pub(super) fn log_initial_users(&self) {
        for user in self.settings().initial_users.values() {
            if self.user_log.load().users().get(&user.name).is_some() {
                continue;
            }
            let user = User::clone(user);
            // If the write fails, the user still counts while it is configured, and the next leader tries again.
            drop(self.user_log.load().users().update(&user.name.clone(), move |logged| match logged {
                Some(_) => Ok(UserUpdate::Keep),
                None => Ok(UserUpdate::Put(user)),
            }));
        }
    }
}

fn has_same_settings(one: &User, other: &User) -> bool {
    one.is_super == other.is_super && one.is_disabled == other.is_disabled && one.password.is(&other.password.0)
}
