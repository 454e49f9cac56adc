//! Connects the shard of `ogive broker` to its other replicas, and to the name servers.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ogive_broker::{ReplicationMode, Shard, TopicEvent};
use ogive_cluster::{
    Advertised, Forwarder, Identity, Master, Raft, RaftParts, RaftSettings, Registrar, ReplicationSettings, Replicator,
    RouteRole, Slave, WhiteList,
};
use ogive_model::{ROUTE_LIFETIME, Term};
use ogive_remoting::Listener;
use ogive_service::{AccessControl, Replication};
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::followers::Followers;
use super::identity;
use super::ports::NodePorts;
use crate::config::{Config, TrustedNodes};

/// How long a start waits for its first registrations.
const REGISTRATION_WAIT: Duration = Duration::from_millis(300);

/// A node whose name servers are in other processes.
pub struct ClusterMember {
    pub registrar: Registrar,
    replicator: Arc<Replicator>,
    raft: Option<Arc<Raft>>,
}

/// What a shard brings to its cluster.
pub struct Joining<'a> {
    pub shard: &'a Arc<Shard>,
    pub access: &'a Arc<AccessControl>,
    pub identity: Identity,
    pub ports: NodePorts,
    pub followers: Followers,
}

impl ClusterMember {
    /// Starts replication. The node is in no routes before [`register`].
    pub async fn join(context: &Context, joining: Joining<'_>) -> Result<(Self, Replication)> {
        let Joining { shard, access, mut identity, ports, followers } = joining;
        let config = &context.config.replication;
        if context.config.access.nodes == TrustedNodes::Nobody {
            tracing::info!("no slave can follow this broker: with access control, that takes a clusterSecret");
        }
        identity.replication_address = replication_address(&context.config, &identity, ports.slaves.as_ref());
        let settings = replication_settings(context, access);
        let replicator = Replicator::new(shard.replica(), settings.clone(), context.machine.threads.clone());
        let registrar = registrar(context, shard, identity);
        let mut member = Self { registrar, replicator, raft: None };

        if let (Some(failover), Some(listener)) = (config.failover.clone(), ports.peers) {
            identity::check(&context.machine, context.config.folder(), shard.store())?;
            let raft = member
                .start_raft(
                    context,
                    failover,
                    Forwarder::new(settings, context.start_timekeeper()),
                    listener,
                    followers,
                )
                .await?;
            member.raft = Some(raft.clone());
            return Ok((member, Replication::Raft(raft)));
        }

        member.registrar.set_role(Some(RouteRole { broker_id: config.broker_id, term: Term::ZERO }));
        let replication = if let Some(listener) = ports.slaves {
            Replication::Master(Master::start(member.replicator.clone(), listener, config.master))
        } else if config.mode == ReplicationMode::Slave {
            let master = config.master_address.clone();
            let slave = Slave { id: config.broker_id, master: master.clone(), registrar: member.registrar.clone() };
            slave.start(&member.replicator);
            Replication::Slave { master }
        } else {
            Replication::Alone
        };
        Ok((member, replication))
    }

    async fn start_raft(
        &self,
        context: &Context,
        settings: RaftSettings,
        forwarder: Arc<Forwarder>,
        listener: Listener,
        followers: Followers,
    ) -> Result<Arc<Raft>> {
        let registrar = self.registrar.clone();
        let announce = move |role| registrar.set_role(role);
        let serve_forwarded = move |stream| followers.accept(stream);
        let clock = &*context.machine.clock;
        let parts = RaftParts {
            replicator: self.replicator.clone(),
            settings,
            forwarder,
            link: None,
            listener: Some(listener),
        };
        let raft = Raft::start(parts, clock, announce, serve_forwarded).await;
        if raft.is_err() {
            self.replicator.stop();
        }
        raft.context("cannot join the broker group")
    }

    /// Completes when replication cannot go on, with the reason.
    pub async fn failed(&self) -> anyhow::Error {
        match self.replicator.stopped().await {
            Some(failure) => failure.into(),
            None => pending().await,
        }
    }

    /// If another node can lead: hands over, leaves the routes, and forwards until its clients have had time to learn of
    /// that, or have gone, or `impatience` completes.
    pub async fn retire(&self, connections: &ogive_remoting::Server, impatience: impl Future<Output = ()>) {
        let Some(raft) = &self.raft else { return };
        if self.replicator.has_stopped() || !raft.retire().await {
            return;
        }
        connections.begin_stop();
        tracing::info!(
            seconds = ROUTE_LIFETIME.as_secs(),
            "another node leads, and this one forwards for a while if it has clients. A second signal ends that"
        );
        tokio::select! {
            biased;
            () = impatience => {}
            () = connections.without_clients() => {}
            () = sleep(ROUTE_LIFETIME) => {}
            () = raft.without_leader() => {}
            _ = self.replicator.stopped() => {}
        }
    }

    pub async fn leave_routes(&self) {
        self.registrar.stop().await;
    }

    pub async fn stop_replication(&self) {
        if let Some(raft) = &self.raft {
            raft.stop().await;
        }
        self.replicator.stop();
    }
}

/// Begins to register with the name servers, and waits a moment for the first tries.
pub async fn register(context: &Context, registrar: &Registrar) {
    let name_servers = &context.config.shard.name_servers;
    // As in Apache, addresses that are given win over the address server.
    if !name_servers.is_empty() {
        // One that is slow is tried for as long as it takes, and must not hold up the start.
        _ = timeout(REGISTRATION_WAIT, registrar.set_name_servers(name_servers)).await;
    } else if let Some(address_server) = context.config.replication.address_server.clone() {
        context.spawn(address_server.follow(registrar.clone(), context.machine.network.clone()));
    } else {
        tracing::warn!("no name server is set (-n, namesrvAddr or NAMESRV_ADDR), so clients cannot find this broker");
    }
}

/// Where slaves are told to connect. Apache's name server insists on the field, so a node that takes none names its own.
fn replication_address(config: &Config, identity: &Identity, slaves: Option<&Listener>) -> String {
    let Some(listener) = slaves else { return identity.address.text(config.listen) };
    let port = listener.local_address().port();
    match &config.replication.advertise {
        Some(given) => given.with_port_or(port),
        None => Advertised { port, ..identity.address.clone() }.text(config.listen),
    }
}

pub fn replication_settings(context: &Context, access: &Arc<AccessControl>) -> ReplicationSettings {
    let config = &context.config;
    let trusted_networks = match config.access.nodes {
        TrustedNodes::InTrustedNetworks | TrustedNodes::Nobody => config.access.networks.clone(),
        TrustedNodes::WithSecret | TrustedNodes::AtWhiteAddresses => config.access.networks.for_everyone(),
    };
    let mut white_list: Option<WhiteList> = None;
    if config.access.nodes == TrustedNodes::AtWhiteAddresses {
        let access = access.clone();
        white_list = Some(Arc::new(move |source| access.settings().is_white(source)));
    }
    ReplicationSettings {
        shard: format!("{}/{}", config.settings().cluster, config.shard_name()),
        secret: config.replication.secret.clone(),
        tls: config.tls.server.clone(),
        dialer: context.dialer_to_nodes(),
        trusted_networks,
        white_list,
        copy_bytes_a_second: config.replication.copy_bytes_a_second,
        directory: None,
    }
}

/// A registrar that hears of every change to the shard's topics.
pub fn registrar(context: &Context, shard: &Arc<Shard>, identity: Identity) -> Registrar {
    // The shard holds the registrar, so that must not hold the shard.
    let weak = Arc::downgrade(shard);
    let topics = Box::new(move || weak.upgrade().map_or_else(Vec::new, |shard| shard.topics().list_routed()));
    let period = context.config.shard.register_period;
    let registrar = Registrar::new(identity, topics, period, context.dialer_to_name_servers(), &*context.machine.clock);

    let announcer = registrar.clone();
    shard.topics().observe(move |event| match event {
        TopicEvent::Put(topic) => announcer.announce(topic),
        TopicEvent::Deleted(topic) => announcer.withdraw(topic),
    });
    registrar
}
