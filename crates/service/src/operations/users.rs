//! Users and their grants. No reply holds a password.

use std::collections::{BTreeMap, HashSet};

use ogive_model::Result;
use ogive_model::access::{Grant, Password, User};

use crate::access::UserChange;
use crate::{Call, Operation};

/// Adds a user whose name is not taken. One that exists just so is no error.
#[derive(Debug, Clone)]
pub struct CreateUser(pub UserChange);

impl Operation for CreateUser {
    type Reply = ();

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }

    async fn run(self, call: &Call) -> Result<()> {
        let mut user = User { name: self.0.name.clone(), ..User::default() };
        self.0.apply_to(&mut user);
        call.service().access().create_user(user).await
    }
}

/// Changes what is given about a user.
#[derive(Debug, Clone)]
pub struct ChangeUser(pub UserChange);

impl Operation for ChangeUser {
    type Reply = ();

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }

    async fn run(self, call: &Call) -> Result<()> {
        call.service().access().change_user(self.0.name.clone(), |user| self.0.apply_to(user)).await
    }
}

/// Deletes a user and its grants. One that does not exist is no error.
#[derive(Debug, Clone)]
pub struct DeleteUser {
    /// The user.
    pub name: String,
}

impl DeleteUser {
    pub(crate) fn subject(&self) -> UserChange {
        UserChange { name: self.name.clone(), ..UserChange::default() }
    }
}

impl Operation for DeleteUser {
    type Reply = ();

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }

    async fn run(self, call: &Call) -> Result<()> {
        call.service().access().delete_user(self.name).await
    }
}

/// Adds grants. What they say about a resource replaces what was said about it before.
#[derive(Debug, Clone)]
pub struct AddGrants {
    /// The user.
    pub name: String,
    /// The grants.
    pub grants: Vec<Grant>,
}

impl Operation for AddGrants {
    type Reply = ();

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }

    async fn run(self, call: &Call) -> Result<()> {
        let subject = |grant: &Grant| (grant.is_default, grant.resource().to_owned());
        let replaced: HashSet<_> = self.grants.iter().map(subject).collect();
        let change = move |user: &mut User| {
            user.grants.retain(|old| !replaced.contains(&subject(old)));
            user.grants.extend(self.grants);
        };
        call.service().access().change_user(self.name, change).await
    }
}

/// Removes a user's grants.
#[derive(Debug, Clone)]
pub struct RevokeGrants {
    /// The user.
    pub name: String,
    /// Only those for this resource.
    pub resource: Option<String>,
    /// Only the default ones, or only the others.
    pub is_default: Option<bool>,
}

impl Operation for RevokeGrants {
    type Reply = ();

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }

    async fn run(self, call: &Call) -> Result<()> {
        let resource = self.resource.as_deref().map(Grant::normalize_resource).transpose()?;
        let is_meant = move |grant: &Grant| {
            resource.as_ref().is_none_or(|resource| resource == grant.resource())
                && self.is_default.is_none_or(|is_default| is_default == grant.is_default)
        };
        let change = move |user: &mut User| user.grants.retain(|grant| !is_meant(grant));
        call.service().access().change_user(self.name, change).await
    }
}

/// Gives users with their grants, by name, and with empty passwords.
#[derive(Debug, Clone)]
pub struct ListUsers {
    /// Only the one of this name, if it exists.
    pub name: Option<String>,
}

impl Operation for ListUsers {
    type Reply = Vec<User>;

    async fn run(self, call: &Call) -> Result<Vec<User>> {
        let access = call.service().access();
        let users = match self.name {
            Some(name) => access.user(&name).into_iter().collect(),
            None => access.users(),
        };
        Ok(users.iter().map(|user| User { password: Password::default(), ..User::clone(user) }).collect())
    }
}

/// Gives a digest of each user's password, which tells whether two shards have the same one.
#[derive(Debug, Clone)]
pub struct DigestPasswords {
    /// It keeps the digests of one comparison from being of use for another.
    pub salt: String,
}

impl Operation for DigestPasswords {
    type Reply = BTreeMap<String, String>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let users = call.service().access().users();
        let digest = |user: &User| ogive_protocol::signature::password_digest(&user.name, &user.password, &self.salt);
        Ok(users.iter().map(|user| (user.name.clone(), digest(user))).collect())
    }
}
