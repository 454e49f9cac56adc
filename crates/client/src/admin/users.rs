//! Users and what they may do. A joined cluster holds them once. Any other shard keeps its own, and these calls change
//! all of them.

use std::collections::BTreeMap;

use ogive_protocol::body::{Acl, SUBJECT_PREFIX, Table};
pub use ogive_protocol::body::{Policy, PolicyEntry, UserInfo};
use ogive_protocol::code::request as code;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use serde::de::DeserializeOwned;

use super::{Admin, Broker};
use crate::routing::request;
use crate::{Error, Result};

fn user_request(code: i32, user: &str) -> Command {
    request(code).field("username", user).field("subject", format!("{SUBJECT_PREFIX}{user}"))
}

fn acl_request(user: &str, entries: Vec<PolicyEntry>) -> Command {
    let policies = vec![Policy { policy_type: None, entries }];
    user_request(code::CREATE_ACL, user).json(&Acl { subject: format!("{SUBJECT_PREFIX}{user}"), policies })
}

/// A broker answers with no body where it has nothing to tell.
fn read_or_default<T: DeserializeOwned + Default>(reply: &Command) -> Result<T> {
    if reply.body.is_empty() { Ok(T::default()) } else { Ok(json::from_slice(&reply.body)?) }
}

impl Admin {
    /// The masters to which a change goes. In a joined cluster a second would find the user there already, or refuse a
    /// caller who has just changed its own password.
    async fn masters_to_change(&self) -> Result<Vec<Broker>> {
        let admin = self.surveyed().await?;
        let mut masters = admin.masters().await?;
        admin.keep_one_joined(&mut masters, |master| master).await?;
        Ok(masters)
    }

    async fn change_users(&self, change: &Command) -> Result<()> {
        let masters = self.masters_to_change().await?;
        self.tell_each(masters.into_iter().map(|master| (master, change.clone())).collect()).await?;
        Ok(())
    }

    /// Each master's answer, by its name.
    async fn gather_or_default<T: DeserializeOwned + Default>(&self, request: &Command) -> Result<BTreeMap<String, T>> {
        let mut answers = BTreeMap::new();
        for (broker, reply) in self.ask_all(request, &[]).await? {
            answers.insert(broker.name, read_or_default(&reply)?);
        }
        Ok(answers)
    }

    /// The users of each broker, by its name. Apache includes their passwords, and Ogive does not.
    pub async fn users(&self) -> Result<BTreeMap<String, Vec<UserInfo>>> {
        self.gather_or_default(&request(code::ALL_USERS)).await
    }

    /// For each broker, a short digest of each user's password. Under one `salt`, equal passwords have equal digests. It
    /// takes a super user, and Apache gives [`Error::Unsupported`].
    pub async fn password_digests(&self, salt: &str) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
        let tables = self.gather::<Table>(&request(code::PASSWORD_DIGESTS).field("salt", salt), &[]).await?;
        Ok(tables.into_iter().map(|(broker, digests)| (broker, digests.table)).collect())
    }

    /// Changes what `user` sets, on each broker that has it. With a password, it also creates it on the others.
    pub async fn put_user(&self, user: &UserInfo) -> Result<()> {
        let masters = self.masters_to_change().await?;
        let calls = masters.iter().map(|master| (master.clone(), self.put_user_on(master, user))).collect();
        let results = self.run_all(calls).await?;
        let is_any_changed = results.into_iter().any(|(_, is_changed)| is_changed);
        if is_any_changed { Ok(()) } else { Err(Error::NotFound(format!("user {} does not exist", user.username))) }
    }

    /// Says whether it has changed or created the user.
    async fn put_user_on(&self, master: &Broker, user: &UserInfo) -> Result<bool> {
        let known = self.call(master, &user_request(code::USER, &user.username)).await?;
        let exists = !known.body.is_empty();
        if !exists && user.password.is_none() {
            return Ok(false);
        }
        let code = if exists { code::CHANGE_USER } else { code::CREATE_USER };
        self.call(master, &user_request(code, &user.username).json(user)).await?;
        Ok(true)
    }

    /// Deletes a user and its grants.
    pub async fn delete_user(&self, user: &str) -> Result<()> {
        self.change_users(&user_request(code::DELETE_USER, user)).await
    }

    /// A user's grants on each broker, by its name.
    pub async fn grants(&self, user: &str) -> Result<BTreeMap<String, Vec<Policy>>> {
        let acls = self.gather_or_default::<Acl>(&user_request(code::ACL, user)).await?;
        Ok(acls.into_iter().map(|(broker, acl)| (broker, acl.policies)).collect())
    }

    /// Replaces what a user may do with the resources that `entries` name.
    pub async fn grant(&self, user: &str, entries: Vec<PolicyEntry>) -> Result<()> {
        self.change_users(&acl_request(user, entries)).await
    }

    /// Like [`Admin::grant`], with entries that are made for each broker from the grants that the user has there.
    pub async fn grant_with(&self, user: &str, entries: impl Fn(Vec<Policy>) -> Vec<PolicyEntry>) -> Result<()> {
        let admin = self.surveyed().await?;
        let mut replies = admin.ask_all(&user_request(code::ACL, user), &[]).await?;
        admin.keep_one_joined(&mut replies, |(broker, _)| broker).await?;

        let mut requests = Vec::new();
        for (broker, reply) in replies {
            let acl: Acl = read_or_default(&reply)?;
            requests.push((broker, acl_request(user, entries(acl.policies))));
        }
        self.tell_each(requests).await?;
        Ok(())
    }

    /// Takes away a user's grants for one resource, such as `Topic:orders`.
    pub async fn revoke(&self, user: &str, resource: &str) -> Result<()> {
        self.change_users(&user_request(code::DELETE_ACL, user).field("resource", resource)).await
    }
}
