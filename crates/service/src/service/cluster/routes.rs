//! Keeping the node's name server, and the map that its mesh goes by, in step with the catalog.
//!
//! A route lists each of a topic's shards once and always, with or without a leader. Producers that keep an order count
//! the queues, and would otherwise move their keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{Revised, Revisions};
use ogive_cluster::{Advertised, Identity, Leader, NameServer, Presence, ShardQueues};
use ogive_model::cluster::{ClusterMap, NodeEntry};
use ogive_model::{Position, TopicSettings, name};
use tokio::time::{Instant, sleep_until};

use super::Cluster;

/// How soon a change of the node's settings shows in the template's route.
const REFRESH_PERIOD: Duration = Duration::from_secs(1);
/// After one look at the leaders, news waits this long for the next.
const NEWS_PAUSE: Duration = Duration::from_millis(10);

/// What the name server has been told.
#[derive(Default)]
struct Listed {
    /// By shard, and whether it takes sends.
    shards: BTreeMap<String, (Identity, bool)>,
    template: Option<TopicSettings>,
    revision: Position,
    generation: Option<u64>,
    /// All topics are being listed anew.
    is_relisting: bool,
}

impl Cluster {
    /// It never returns.
    pub(super) async fn keep_routing(&self) {
        let mut revisions = self.catalog().watch();
        let mut admissions = self.admitted_with.subscribe();
        let mut news = self.mesh().watch_news();
        let mut listed = Listed::default();
        loop {
            revisions.mark_unchanged();
            // The topics are read before the map, which then has all their shards.
            let read = self.catalog().revisions_after(listed.revision);
            let map = self.update_map();
            news.mark_unchanged();
            if let Some(map) = map {
                self.list_shards(&map, &mut listed);
                if !self.list_topics(read, &mut listed) {
                    tokio::task::yield_now().await;
                    continue;
                }
            }
            let now = Instant::now();
            tokio::select! {
                _ = revisions.changed() => {}
                _ = admissions.changed() => {}
                _ = async { sleep_until(now + NEWS_PAUSE).await; news.changed().await } => {}
                () = sleep_until(now + REFRESH_PERIOD) => {}
            }
        }
    }

    /// Gives the mesh the newest map, and gives it here too if the catalog's replica has come as far as this node's joining.
    fn update_map(&self) -> Option<Arc<ClusterMap>> {
        let admitted_with = self.admitted_with.borrow().clone()?;
        let caught_up =
            self.catalog().map().filter(|map| map.id == admitted_with.id && map.version >= admitted_with.version);
        self.mesh().set_map(caught_up.clone().unwrap_or(admitted_with));
        caught_up
    }

    fn name_server(&self) -> &NameServer {
        &self.parts.name_server
    }

    fn list_shards(&self, map: &ClusterMap, listed: &mut Listed) {
        let leaders = self.mesh().leaders();
        let template = map.default_width().and_then(|_| self.parts.catalog.topics().get(name::TEMPLATE_TOPIC)).ok();
        let is_template_new = std::mem::replace(&mut listed.template, template.clone()) != template;
        for (shard, _) in
            listed.shards.extract_if(.., |shard, _| !map.shards.get(shard).is_some_and(|own| own.is_founded))
        {
            self.name_server().remove_local_shard(&shard);
        }
        for (shard, entry) in map.shards.iter().filter(|(_, entry)| entry.is_founded) {
            let leader = leaders.get(shard);
            let Some(node) = self.door_to(map, shard, leader) else { continue };
            let takes_sends = !leader.is_some_and(|leader| self.mesh().refuses_sends(leader.node));
            let is_known = |(known, took_sends): &(Identity, bool)| {
                known.address.host.as_ref() == Some(&node.advertised) && *took_sends == takes_sends
            };
            if listed.shards.get(shard).is_some_and(is_known) && !is_template_new {
                continue;
            }
            let identity = Identity {
                cluster: map.name.clone(),
                shard: shard.clone(),
                address: Advertised { host: Some(node.advertised.clone()), ip: None, port: entry.number.port() },
                replication_address: String::new(),
                is_standby: false,
            };
            self.name_server().put_local(&identity, template.clone());
            if template.is_none() {
                self.name_server().remove_local(&identity, name::TEMPLATE_TOPIC);
            }
            self.name_server().set_takes_sends(shard, takes_sends);
            listed.shards.insert(shard.clone(), (identity, takes_sends));
        }
    }

    /// The node through which clients reach `shard`: its leader, or while there is none one that will pass requests on to
    /// the next.
    fn door_to<'a>(&self, map: &'a ClusterMap, shard: &str, leader: Option<&Leader>) -> Option<&'a NodeEntry> {
        if let Some((name, node)) = leader.and_then(|leader| map.node_with(leader.node))
            && map.answers_for(name, shard)
        {
            return Some(node);
        }
        let own = map.node_with(self.mesh().id()).map(|(name, _)| name);
        let names = map.placement(shard)?.replicas.iter().chain(own).chain(map.nodes.keys());
        let mut nodes = names.filter(|name| map.answers_for(name, shard)).filter_map(|name| map.nodes.get(name));
        let is_serving = |node: &&NodeEntry| matches!(self.mesh().presence(node.id), Presence::Up { report, .. } if !report.is_stopping);
        nodes.clone().find(is_serving).or_else(|| nodes.next()).or_else(|| map.nodes.get(own?))
    }

    /// Returns whether the name server has all that the catalog had when this was `read`.
    fn list_topics(&self, read: Revisions, listed: &mut Listed) -> bool {
        let has_missed_deletions = !listed.is_relisting && read.forgotten > listed.revision;
        let is_reloaded = listed.generation.replace(read.generation) != Some(read.generation);
        if self.name_server().take_has_deleted_route() || is_reloaded || has_missed_deletions {
            listed.revision = Position::ZERO;
            listed.is_relisting = true;
            for (identity, _) in listed.shards.values() {
                self.name_server().begin_local_table(&identity.shard);
                self.name_server().put_local(identity, listed.template.clone());
            }
            return false;
        }
        for (_, change) in read.changes {
            match change {
                Revised::Topic(settings, place) => {
                    for (identity, _) in place.shards.iter().filter_map(|shard| listed.shards.get(shard)) {
                        let own = place.static_parts.get(&identity.shard).unwrap_or(&settings);
                        self.name_server().put_local(identity, [own.clone()]);
                    }
                }
                Revised::TopicDeleted { topic, shard } => {
                    if let Some((identity, _)) = listed.shards.get(&shard) {
                        self.name_server().remove_local(identity, &topic);
                    }
                }
                Revised::Group(_) | Revised::GroupDeleted { .. } => {}
            }
        }
        listed.revision = read.through;
        if read.through < read.latest {
            return false;
        }
        if std::mem::take(&mut listed.is_relisting) {
            for shard in listed.shards.keys() {
                self.name_server().end_local_table(shard);
            }
        }
        self.routed.send_if_modified(|routed| routed.replace(read.through) != Some(read.through));
        true
    }

    /// A topic's queues for a front that passes its clients' requests on. It reaches each leader at that node's own address,
    /// past any balancer.
    pub(crate) fn route(&self, topic: &str) -> Vec<ShardQueues> {
        let mut route = self.name_server().local_route(topic);
        let Some(map) = self.mesh().map() else { return route };
        for queues in &mut route {
            if let Some(entry) = map.shards.get(&queues.shard)
                && let Some(node) = self.door_to(&map, &queues.shard, self.mesh().leader_of(&queues.shard).as_ref())
            {
                queues.master = Some(format!("{}:{}", node.host(), entry.number.port()));
            }
        }
        route
    }

    /// The same for a topic that does not exist, as it will be once its first use has created it.
    pub fn future_route(&self, topic: &str) -> Vec<ShardQueues> {
        let shards = self.name_server().shards_for_new_topic(topic).unwrap_or_default();
        let mut route = self.route(name::TEMPLATE_TOPIC);
        route.retain(|queues| shards.contains(&queues.shard));
        route
    }
}
