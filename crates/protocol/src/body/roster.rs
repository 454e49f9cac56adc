//! The broker groups that a cluster has had, whether or not they run.
//!
//! The roster lies among a name server's values, which Apache's name servers keep on their disks too. Name servers do
//! not know of each other, so copies are merged, and of two entries for one group the greater wins.

use std::collections::BTreeMap;

use super::Table;
use crate::code::{reply, request};
use crate::frame::Command;
use crate::{Malformed, json};

/// What is known of one broker group. Entries compare by their fields, in this order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RosterEntry {
    /// Rises when a group registers again after it was forgotten, or in another cluster.
    pub generation: u64,
    /// An operator has removed it.
    pub is_forgotten: bool,
    pub cluster: String,
}

impl RosterEntry {
    /// The entry that must replace `known` for a group that is registered in `cluster`, unless `known` says so already.
    pub fn registered(known: Option<&Self>, cluster: &str) -> Option<Self> {
        if known.is_some_and(|known| !known.is_forgotten && known.cluster == cluster) {
            return None;
        }
        let generation = known.map_or(1, |known| known.generation.saturating_add(1));
        Some(Self { generation, is_forgotten: false, cluster: cluster.into() })
    }

    /// Reads a value such as `1 member DefaultCluster`.
    pub fn parse(value: &str) -> Option<Self> {
        let (generation, rest) = value.split_once(' ')?;
        let (state, cluster) = rest.split_once(' ')?;
        let is_forgotten = match state {
            "member" => false,
            "forgotten" => true,
            _ => return None,
        };
        Some(Self { generation: generation.parse().ok()?, is_forgotten, cluster: cluster.into() })
    }

    /// As a name server's value.
    pub fn value(&self) -> String {
        let state = if self.is_forgotten { "forgotten" } else { "member" };
        format!("{} {state} {}", self.generation, self.cluster)
    }

    /// The request that stores it for the group `name`.
    pub fn put(&self, name: &str) -> Command {
        let put = Command::new(request::PUT_KV).field("namespace", Roster::NAMESPACE);
        put.field("key", name).field("value", self.value())
    }
}

/// Entries by the name of their broker group.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roster(pub BTreeMap<String, RosterEntry>);

impl Roster {
    /// Where it lies among the values.
    pub const NAMESPACE: &str = "OGIVE_BROKER_GROUPS";
    /// The reply of a name server that has no roster yet.
    pub const ABSENT: i32 = reply::NOT_FOUND;

    /// The request for a name server's copy.
    pub fn request() -> Command {
        Command::new(request::LIST_KV).field("namespace", Self::NAMESPACE)
    }

    /// Reads the body of that request's reply.
    pub fn decode(body: &[u8]) -> Result<Self, Malformed> {
        Ok(Self::of_values(json::from_slice::<Table>(body)?.table))
    }

    /// Reads the values of its namespace. One that is no entry was put there by hand, and is passed over.
    pub fn of_values(values: BTreeMap<String, String>) -> Self {
        Self(values.into_iter().filter_map(|(name, value)| Some((name, RosterEntry::parse(&value)?))).collect())
    }

    /// Takes over the entries of another copy that are newer.
    pub fn merge(&mut self, other: &Self) {
        for (name, entry) in &other.0 {
            if self.0.get(name) < Some(entry) {
                self.0.insert(name.clone(), entry.clone());
            }
        }
    }

    /// The groups that have not been forgotten, each with its cluster.
    pub fn members(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().filter(|(_, entry)| !entry.is_forgotten).map(|(name, entry)| (name, &entry.cluster))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_of_joining_and_being_forgotten_wins_in_any_order_of_merging() {
        let joined = RosterEntry::registered(None, "my cluster").unwrap();
        assert_eq!(RosterEntry::registered(Some(&joined), "my cluster"), None);
        let forgotten = RosterEntry { is_forgotten: true, ..joined.clone() };
        let rejoined = RosterEntry::registered(Some(&forgotten), "my cluster").unwrap();
        let roster = |entry: &RosterEntry| Roster([("a".into(), RosterEntry::parse(&entry.value()).unwrap())].into());
        for (earlier, later) in [(&joined, &forgotten), (&forgotten, &rejoined)] {
            for (own, other) in [(earlier, later), (later, earlier)] {
                let mut merged = roster(own);
                merged.merge(&roster(other));
                assert_eq!(merged.0["a"], *later);
            }
        }
    }
}
