//! What a user may do, and which of several grants decides.

use std::fmt;
use std::net::IpAddr;
use std::ops::BitOr;

use serde::{Deserialize, Serialize};

use super::Sources;
use crate::{ErrorKind, Result, ensure, name};

const KINDS: [&str; 3] = ["Topic", "Group", "Cluster"];
const ACTIONS: [&str; 7] = ["Pub", "Sub", "Create", "Update", "Delete", "Get", "List"];

/// A set of things that can be done to a [`Resource`]. Join them with `|`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actions(u8);

#[expect(missing_docs, reason = "the names are RocketMQ's")]
impl Actions {
    pub const PUB: Self = Self(1);
    pub const SUB: Self = Self(1 << 1);
    pub const CREATE: Self = Self(1 << 2);
    pub const UPDATE: Self = Self(1 << 3);
    pub const DELETE: Self = Self(1 << 4);
    pub const GET: Self = Self(1 << 5);
    pub const LIST: Self = Self(1 << 6);
    pub const ALL: Self = Self((1 << ACTIONS.len()) - 1);

    /// Reads names such as `Pub` and `All`, in any letter case.
    pub fn parse(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        names.into_iter().try_fold(Self::default(), |actions, name| {
            let name = name.as_ref().trim();
            match ACTIONS.iter().position(|known| known.eq_ignore_ascii_case(name)) {
                Some(bit) => Ok(actions | Self(1 << bit)),
                None if name.eq_ignore_ascii_case("All") => Ok(Self::ALL),
                None => Err(ErrorKind::Invalid.because(format!("{name:?} is none of {} and All", ACTIONS.join(", ")))),
            }
        })
    }

    pub fn names(self) -> Vec<&'static str> {
        let each = ACTIONS.into_iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name);
        if self == Self::ALL { vec!["All"] } else { each.collect() }
    }

    /// Those that are not among `others`.
    #[must_use]
    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    fn each(self) -> impl Iterator<Item = Self> {
        (0..ACTIONS.len()).map(move |bit| Self(self.0 & 1 << bit)).filter(|one| one.0 != 0)
    }
}

impl BitOr for Actions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What an action is done to. The name `*` stands for all of a kind, which only a grant for all of them covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource<'a> {
    /// A topic. A group's retry topic counts as that group.
    Topic(&'a str),
    /// A consumer group.
    Group(&'a str),
    /// The broker as a whole.
    Cluster,
}

/// A resource as grants name it: by its kind and its name.
#[derive(Debug, Clone, Copy)]
pub struct ResourceName<'a>(&'static str, &'a str);

impl<'a> Resource<'a> {
    /// Its name in the cluster that is called `cluster`.
    pub fn name_in(self, cluster: &'a str) -> ResourceName<'a> {
        let [topic, group, whole] = KINDS;
        match self {
            Self::Topic(name) => {
                name.strip_prefix(name::RETRY_PREFIX).map_or(ResourceName(topic, name), |of| ResourceName(group, of))
            }
            Self::Group(name) => ResourceName(group, name),
            Self::Cluster => ResourceName(whole, cluster),
        }
    }
}

impl fmt::Display for ResourceName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:.200}", self.0, self.1.escape_debug().to_string())
    }
}

/// Allows or denies some actions on some resources.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// `*`, or a kind, a colon, and a name that may end in `*`.
    resource: String,
    /// What it is about.
    pub actions: Actions,
    /// Whether it allows them.
    pub allows: bool,
    /// Where a request must come from, if it names any.
    pub sources: Sources,
    /// It counts only where no other kind of grant does.
    pub is_default: bool,
}

impl Grant {
    /// For any source. `resource` is like `Topic:orders`, `Group:billing-*`, `Cluster:*` or `*`.
    pub fn new(resource: &str, actions: Actions, allows: bool) -> Result<Self> {
        ensure!(actions != Actions::default(), Invalid, "the grant for {resource:?} names no action");
        let resource = Self::normalize_resource(resource)?;
        Ok(Self { resource, actions, allows, sources: Sources::default(), is_default: false })
    }

    /// A resource as grants hold it.
    pub fn normalize_resource(resource: &str) -> Result<String> {
        let (kind, name) = resource.trim().split_once(':').unwrap_or_default();
        let kind = KINDS.iter().find(|known| known.eq_ignore_ascii_case(kind));
        let stem = name.strip_suffix('*');
        let is_name =
            |text: &str| text.len() <= 255 && text.chars().all(|c| c.is_alphanumeric() || "%|_-.@".contains(c));
        match kind {
            _ if resource.trim() == "*" => Ok("*".into()),
            Some(kind) if !name.is_empty() && is_name(stem.unwrap_or(name)) => Ok(
                match name.strip_prefix(name::RETRY_PREFIX).filter(|group| *kind != "Cluster" && !group.is_empty()) {
                    Some(group) => format!("Group:{group}"),
                    None => format!("{kind}:{name}"),
                },
            ),
            _ => Err(ErrorKind::Invalid.because(format!(
                "the resource {resource:?} is not *, nor Topic:, Group: or Cluster: with a name that may end in *"
            ))),
        }
    }

    /// What it is for.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// How closely it names a resource, if at all.
    fn closeness(&self, ResourceName(kind, name): ResourceName<'_>) -> Option<usize> {
        let Some((own_kind, pattern)) = self.resource.split_once(':') else { return Some(0) };
        let closeness = match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix).then_some(1 + prefix.len()),
            None => (name == pattern).then_some(usize::MAX),
        };
        closeness.filter(|_| own_kind == kind)
    }
}

/// Whether one of `actions` is allowed. The grant that names the resource most closely decides, but a default one only
/// if there is no other. Among equals, a denial wins for its own action, and one allowed action is enough.
pub fn grants_allow(grants: &[Grant], actions: Actions, resource: ResourceName<'_>, source: IpAddr) -> bool {
    let decide = |action: Actions| {
        let about = grants.iter().filter(|grant| grant.actions.0 & action.0 != 0);
        let from_here = about.filter(|grant| grant.sources.texts().is_empty() || grant.sources.contains(source));
        let ranked =
            from_here.filter_map(|grant| Some(((!grant.is_default, grant.closeness(resource)?), !grant.allows)));
        ranked.max().map(|(rank, denies)| (rank, !denies))
    };
    actions.each().filter_map(decide).max().is_some_and(|(_, allows)| allows)
}
