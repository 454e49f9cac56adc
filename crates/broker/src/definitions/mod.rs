//! What operators create: topics, groups and users. Topics and groups are also created on their first use.

mod attributes;
mod drain;
pub(crate) mod groups;
pub(crate) mod journal;
mod routes;
mod static_topics;
pub(crate) mod topic_changes;
pub(crate) mod topics;
pub(crate) mod users;

pub(crate) use self::routes::{check_not_internal, is_internal};
