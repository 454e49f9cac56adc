//! Users and what they may do. Every broker group keeps its own, and these calls change all of them.

use std::collections::BTreeMap;

use ogive_protocol::body::{Acl, SUBJECT_PREFIX};
pub use ogive_protocol::body::{Policy, PolicyEntry, UserInfo};
use ogive_protocol::code::request::*;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use serde::de::DeserializeOwned;

use super::Admin;
use crate::Result;
use crate::links::request;

fn about(code: i32, user: &str) -> Command {
    request(code).field("username", user).field("subject", format!("{SUBJECT_PREFIX}{user}"))
}

impl Admin {
    /// Each master's answer, by its name. An empty one is the default.
    async fn gather_or_default<T: DeserializeOwned + Default>(&self, request: &Command) -> Result<BTreeMap<String, T>> {
        let read = |body: &[u8]| if body.is_empty() { Ok(T::default()) } else { json::from_slice(body) };
        let replies = self.ask_all(request, &[]).await?.into_iter();
        replies.map(|(broker, reply)| Ok((broker.name, read(&reply.body)?))).collect()
    }

    /// The users of each broker, by its name. Apache includes their passwords, and Ogive does not.
    pub async fn users(&self) -> Result<BTreeMap<String, Vec<UserInfo>>> {
        self.gather_or_default(&request(ALL_USERS)).await
    }

    /// Changes what `user` sets. With a password, it also creates the user where there is none.
    pub async fn put_user(&self, user: &UserInfo) -> Result<()> {
        for master in self.masters().await? {
            let is_new =
                user.password.is_some() && self.call(&master, &about(USER, &user.username)).await?.body.is_empty();
            self.call(&master, &about(if is_new { CREATE_USER } else { CHANGE_USER }, &user.username).json(user))
                .await?;
        }
        Ok(())
    }

    /// Deletes a user and its grants.
    pub async fn delete_user(&self, user: &str) -> Result<()> {
        self.ask_all(&about(DELETE_USER, user), &[]).await.map(drop)
    }

    /// A user's grants on each broker, by its name.
    pub async fn grants(&self, user: &str) -> Result<BTreeMap<String, Vec<Policy>>> {
        let acls = self.gather_or_default::<Acl>(&about(ACL, user)).await?;
        Ok(acls.into_iter().map(|(broker, acl)| (broker, acl.policies)).collect())
    }

    /// Replaces what a user may do with the resources that `entries` name.
    pub async fn grant(&self, user: &str, entries: Vec<PolicyEntry>) -> Result<()> {
        let acl =
            Acl { subject: format!("{SUBJECT_PREFIX}{user}"), policies: vec![Policy { policy_type: None, entries }] };
        self.ask_all(&about(CREATE_ACL, user).json(&acl), &[]).await.map(drop)
    }

    /// Takes away a user's grants for one resource, such as `Topic:orders`.
    pub async fn revoke(&self, user: &str, resource: &str) -> Result<()> {
        self.ask_all(&about(DELETE_ACL, user).field("resource", resource), &[]).await.map(drop)
    }
}
