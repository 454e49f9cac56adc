//! What the configuration says about access.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ogive_model::Source;
use ogive_model::access::{Password, Sources, User};

/// What the configuration says about access. The default checks nothing.
#[derive(Debug, Clone, Default)]
pub struct AccessSettings {
    /// A request needs a user.
    pub authenticates: bool,
    /// The user needs a grant, too.
    pub authorizes: bool,
    /// Users that are put in the log unless it has them.
    pub initial_users: BTreeMap<String, Arc<User>>,
    /// The accounts of the ACL file, which last only while it lists them.
    pub accounts: BTreeMap<String, Arc<User>>,
    /// The white addresses of that file. Nothing from here is checked.
    pub white_addresses: Sources,
    /// The users of 5.x are on as well. Then no white address counts, and a user of the log or the configuration wins
    /// over the file's account of the same name.
    pub file_is_secondary: bool,
    /// The requests that need no user.
    pub unauthenticated: RequestCodes,
    /// Those that need no grant.
    pub unauthorized: RequestCodes,
    /// What other nodes know, which may then speak for their clients.
    pub cluster_secret: Option<Password>,
}

/// Kinds of request, by their codes in Remoting.
#[derive(Debug, Clone, Default)]
pub struct RequestCodes(BTreeSet<i32>);

impl RequestCodes {
    /// Leaves out what is no number. Apache's lists also hold the names of gRPC's methods, which exempt nothing here.
    pub fn of(listed: &[String]) -> Self {
        Self(listed.iter().filter_map(|code| code.parse().ok()).collect())
    }

    /// Whether it names the request with this code.
    pub fn contains(&self, code: i32) -> bool {
        self.0.contains(&code)
    }
}

impl AccessSettings {
    /// Whether anything may be done from this address without a user.
    pub fn is_white(&self, source: Source) -> bool {
        self.is_among(&self.white_addresses, source)
    }

    pub(super) fn is_among(&self, white_addresses: &Sources, source: Source) -> bool {
        !self.file_is_secondary && source.satisfies(|address| white_addresses.contains(address))
    }

    /// The file's account of this name, unless another user hides it. `is_logged` says whether the log has the name.
    pub(super) fn account(&self, name: &str, is_logged: bool) -> Option<&Arc<User>> {
        if self.file_is_secondary && (is_logged || self.initial_users.contains_key(name)) {
            return None;
        }
        self.accounts.get(name)
    }

    pub(super) fn is_configured(&self, name: &str) -> bool {
        self.accounts.contains_key(name) || self.initial_users.contains_key(name)
    }
}
