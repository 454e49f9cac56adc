//! The options that say what a user may do, and merging them into what it may do already.

use anyhow::{Result, bail};
use ogive_client::admin::{Admin, Policy, PolicyEntry};

use crate::failure::Failure;
use crate::input::pair;

/// The brokers' word for a grant that allows.
pub const ALLOW: &str = "Allow";
/// Their word for one that denies.
pub const DENY: &str = "Deny";

/// A name may end in `*`, and several are separated by commas.
#[derive(clap::Args)]
pub struct Grants {
    /// Sending to these topics; a name may end in *
    #[arg(long, value_name = "TOPICS", value_delimiter = ',')]
    send: Vec<String>,
    /// Reading these topics
    #[arg(long, value_name = "TOPICS", value_delimiter = ',')]
    consume: Vec<String>,
    /// Consuming in these groups
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    group: Vec<String>,
    /// Seeing everything, messages included, and changing nothing
    #[arg(long)]
    view: bool,
    /// Any other grant, such as Topic:test-*=Create,Delete
    #[arg(long, value_name = "RESOURCE=ACTIONS", value_parser = pair)]
    on: Vec<(String, String)>,
    /// Only from these addresses, such as 10.1.0.0/16
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    from: Vec<String>,
}

/// One action on one resource.
struct Permission<'a> {
    resource: String,
    action: &'a str,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        self.permissions().is_empty()
    }

    fn permissions(&self) -> Vec<Permission<'_>> {
        let mut permissions = Vec::new();
        let mut add = |resource, action| permissions.push(Permission { resource, action });
        for topic in &self.send {
            add(format!("Topic:{topic}"), "Pub");
        }
        for topic in &self.consume {
            add(format!("Topic:{topic}"), "Sub");
        }
        for group in &self.group {
            add(format!("Group:{group}"), "Sub");
        }
        if self.view {
            add("*".into(), "Get");
            add("*".into(), "List");
        }
        for (resource, actions) in &self.on {
            for action in actions.split(',') {
                add(resource.clone(), action);
            }
        }
        permissions
    }

    /// `decision` is [`ALLOW`] or [`DENY`].
    pub async fn add(&self, admin: &Admin, user: &str, decision: &str) -> Result<()> {
        let permissions = self.permissions();
        if permissions.is_empty() {
            bail!(Failure::usage("nothing is named").next("add --send, --consume, --group, --view or --on"));
        }
        admin.grant_with(user, |policies| self.merge(policies, &permissions, decision)).await?;
        Ok(())
    }

    /// A broker replaces all that it has for a resource, so what is to stay is sent again.
    fn merge(&self, policies: Vec<Policy>, permissions: &[Permission<'_>], decision: &str) -> Vec<PolicyEntry> {
        let custom = policies.into_iter().filter(|policy| !is_default(policy));
        let mut entries: Vec<_> = custom.flat_map(|policy| policy.entries).collect();
        entries.retain(|old| permissions.iter().any(|new| new.resource.eq_ignore_ascii_case(&old.resource)));

        for Permission { resource, action } in permissions {
            let has_same_scope = |old: &PolicyEntry| old.resource == *resource && old.source_ips == self.from;
            for old in &mut entries {
                if has_same_scope(old) {
                    old.actions.retain(|old| !old.eq_ignore_ascii_case(action));
                }
            }
            match entries.iter_mut().find(|old| has_same_scope(old) && old.decision == decision) {
                Some(old) => old.actions.push(action.to_string()),
                None => entries.push(PolicyEntry {
                    resource: resource.clone(),
                    actions: vec![action.to_string()],
                    source_ips: self.from.clone(),
                    decision: decision.into(),
                }),
            }
        }
        entries.retain(|entry| !entry.actions.is_empty());
        entries
    }
}

/// Whether a policy is the one that counts only where no custom one does.
pub fn is_default(policy: &Policy) -> bool {
    policy.policy_type.as_deref() == Some("Default")
}
