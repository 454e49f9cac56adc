//! Users, and what each may do.

use super::bodies;
use ogive_model::access::Password;

/// Starts the subject of an [`Acl`], before a user's name.
pub const SUBJECT_PREFIX: &str = "User:";

bodies! {
    /// An update holds only what changes.
    pub struct UserInfo {
        pub username: String,
        /// Never in a reply.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub password: Option<Password>,
        /// `Super` or `Normal`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub user_type: Option<String>,
        /// `enable` or `disable`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub user_status: Option<String>,
    }

    pub struct Acl {
        pub subject: String,
        pub policies: Vec<Policy>,
    }

    pub struct Policy {
        /// `Custom`, which is also meant by none, or `Default`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub policy_type: Option<String>,
        pub entries: Vec<PolicyEntry>,
    }

    pub struct PolicyEntry {
        /// `*`, or `Topic:`, `Group:` or `Cluster:` and a name that may end in `*`.
        pub resource: String,
        pub actions: Vec<String>,
        /// Addresses and ranges. None means any.
        pub source_ips: Vec<String>,
        /// `Allow` or `Deny`.
        pub decision: String,
    }
}
