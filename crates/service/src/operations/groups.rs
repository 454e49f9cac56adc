//! Creating, changing, showing and deleting consumer groups.

use std::collections::BTreeMap;

use ogive_broker::{GroupDeletion, OffsetsDeleted};
use ogive_model::access::Resource;
use ogive_model::{ErrorKind, GroupSettings, Result, attribute, ensure};

use super::Definitions;
use crate::{Call, Operation};

/// Gives a group's settings. Proxies ask this before they let a consumer start, so it counts as the group's first use and
/// may create it, unless the caller may only look.
#[derive(Debug, Clone)]
pub struct UseGroup {
    /// The consumer group.
    pub group: String,
}

impl Operation for UseGroup {
    type Reply = GroupSettings;

    async fn run(self, call: &Call) -> Result<GroupSettings> {
        let groups = call.shard().groups();
        match groups.get(&self.group) {
            Err(_) if call.viewer().may_join(&self.group) => groups.get_or_create(self.group).await,
            found => found,
        }
    }
}

/// Looks a group up, and creates none.
#[derive(Debug, Clone)]
pub struct FindGroup {
    /// The consumer group.
    pub group: String,
}

impl Operation for FindGroup {
    type Reply = Definitions<GroupSettings>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        Ok(Definitions::new(call.shard(), vec![self.group], |shard, name| shard.groups().get(name)))
    }
}

/// Gives all groups.
#[derive(Debug, Clone, Copy)]
pub struct ListGroups;

impl Operation for ListGroups {
    type Reply = Definitions<GroupSettings>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        call.off_the_worker(move |service| {
            let mut names = service.shard().groups().names();
            names.retain(|name| viewer.lists(Resource::Group(name)));
            Ok(Definitions::new(service.shard(), names, |shard, name| shard.groups().get(name)))
        })
        .await
    }
}

/// Creates groups or replaces their settings. Their attributes are an update: `+name` sets one, `-name` removes one.
#[derive(Debug, Clone)]
pub struct PutGroups(pub Vec<GroupSettings>);

impl PutGroups {
    pub(crate) fn names(&self) -> Vec<&str> {
        self.0.iter().map(|settings| settings.name.as_str()).collect()
    }
}

impl Operation for PutGroups {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let writes: Vec<_> = self.0.into_iter().map(|settings| call.shard().groups().put(settings)).collect();
        for write in writes {
            write.await?;
        }
        Ok(())
    }
}

/// Creates a group, or changes what is given and keeps the rest.
#[derive(Debug, Clone)]
pub struct EditGroup {
    /// The consumer group.
    pub group: String,
    /// Refuses to change one that exists.
    pub only_if_new: bool,
    /// How often a message is retried before it becomes a dead letter.
    pub max_retries: Option<i32>,
    /// Whether popped messages keep their order.
    pub is_ordered: Option<bool>,
    /// An update: `+name` sets an attribute, and `-name` removes one.
    pub attributes: BTreeMap<String, String>,
}

impl EditGroup {
    fn edited(self, before: Option<&GroupSettings>) -> Result<GroupSettings> {
        let mut before = match before {
            Some(_) if self.only_if_new => {
                return Err(ErrorKind::TooLate.because(format!("group {} exists already", self.group)));
            }
            Some(before) => before.clone(),
            None => GroupSettings::new(self.group),
        };
        attribute::apply_update(&mut before.attributes, self.attributes);
        Ok(GroupSettings {
            max_retries: self.max_retries.unwrap_or(before.max_retries),
            is_ordered: self.is_ordered.unwrap_or(before.is_ordered),
            ..before
        })
    }
}

impl Operation for EditGroup {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().groups().edit(self.group.clone(), move |before| self.edited(before)).await?;
        Ok(())
    }
}

/// Stops giving a group messages, or goes on.
#[derive(Debug, Clone)]
pub struct PauseGroup {
    /// The consumer group.
    pub group: String,
    /// False resumes it.
    pub is_paused: bool,
}

impl Operation for PauseGroup {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().groups().set_paused(&self.group, self.is_paused).await
    }
}

/// Deletes a group with its offsets, retries and dead letters, so that the next group of that name inherits nothing. It is
/// refused while a member is online, which would only create the group again. One that does not exist is no error.
#[derive(Debug, Clone)]
pub struct DeleteGroup {
    /// The consumer group.
    pub group: String,
}

impl Operation for DeleteGroup {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let group = self.group;
        let online = match call.service().cluster_of_catalog() {
            Some(cluster) => cluster.member_ids(&group).await?.len(),
            None => call.shard().members().consumers(&group).len(),
        };
        let members = if online == 1 { "member" } else { "members" };
        ensure!(online == 0, TooLate, "group {group} has {online} {members} online: stop them first");
        match call.catalog() {
            Some(catalog) => catalog.delete_group(group, OffsetsDeleted::Everywhere).await,
            None => call.shard().groups().delete(group, GroupDeletion { with_offsets: true, with_topics: true }).await,
        }
    }
}

/// The first step of a deletion as Apache's tools make it, whoever is online. They then delete the group's retry and
/// dead-letter topics themselves. A group that does not exist is no error.
#[derive(Debug, Clone)]
pub struct DeleteGroupSettings {
    /// The consumer group.
    pub group: String,
    /// Whether its offsets go too.
    pub with_offsets: bool,
}

impl Operation for DeleteGroupSettings {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        if let Some(catalog) = call.catalog() {
            let shard = call.asked_at.as_deref().filter(|_| self.with_offsets);
            let offsets = shard.map_or(OffsetsDeleted::Nowhere, |shard| OffsetsDeleted::On(shard.into()));
            return catalog.delete_group(self.group, offsets).await;
        }
        let deletion = GroupDeletion { with_offsets: self.with_offsets, with_topics: false };
        call.shard().groups().delete(self.group, deletion).await
    }
}
