//! Opening a shard, putting the service and its fronts before it, and closing it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use ogive_broker::{ReplicationMode, Shard, ShardOptions};
use ogive_cluster::{Identity, NameServer};
use ogive_front_grpc::GrpcFront;
use ogive_front_http::HttpFront;
use ogive_front_remoting::RemotingFront;
use ogive_service::{AccessControl, Origin, Parts, Replication, Service};
use ogive_store::NEWEST_FORMAT;

use super::cluster::{ClusterMember, Joining};
use super::context::Context;
use super::followers::Followers;
use super::ports::{ClientPorts, ShardPorts};
use super::{accounts, cluster, local_routes};
use crate::config::{Role, TrustedNodes};
use crate::machine::FileSystem;

/// Recovers the data folder.
pub fn open(context: &Context) -> Result<Arc<Shard>> {
    let config = &context.config;
    ensure!(
        !super::is_joined_folder(&*context.machine.disk, config.folder())?,
        "{} is the folder of a cluster's node: start it with --join, as before",
        config.folder().display()
    );
    let options = ShardOptions {
        name: config.shard.name.clone(),
        mode: config.replication.mode,
        store: config.shard.store.clone(),
    };
    Ok(Shard::open(context.node.clone(), context.machine.disk.clone(), options)?)
}

/// Flushes. A stalled disk is given up on once `impatience` has completed and a write's time has passed, or it would keep
/// the process for ever, against the operator's repeated wish.
pub async fn close(context: &Context, shard: &Arc<Shard>, impatience: impl Future<Output = ()>) -> Result<()> {
    let give_up = async {
        impatience.await;
        tokio::time::sleep(context.config.settings().flush_timeout).await;
    };
    let closed = tokio::select! {
        biased;
        closed = shard.close() => closed.map_err(anyhow::Error::from),
        () = give_up => Err(anyhow!("the disk does not answer")),
    };
    closed.context("the last writes may not be on the disk")
}

/// A shard whose ports are served.
pub struct ServedShard {
    pub shard: Arc<Shard>,
    pub service: Arc<Service>,
    /// It has none if its name server runs in this process.
    pub member: Option<ClusterMember>,
}

impl ServedShard {
    pub async fn start(
        context: &Context,
        shard: Arc<Shard>,
        ports: ShardPorts,
        name_server: Option<Arc<NameServer>>,
    ) -> Result<Self> {
        let config = &context.config;
        let access = start_access_control(context, &shard);
        prepare_log(context, &shard).await;

        let identity = Identity {
            cluster: config.settings().cluster.clone(),
            shard: config.shard.name.clone(),
            address: ports.advertised.clone(),
            replication_address: String::new(),
            is_standby: config.replication.is_standby,
        };
        let followers = Followers::new(context.connections.clone());
        let (member, replication) = if let Some(name_server) = &name_server {
            local_routes::register(context, &shard, identity, name_server.clone());
            (None, Replication::Alone)
        } else {
            let joining =
                Joining { shard: &shard, access: &access, identity, ports: ports.nodes, followers: followers.clone() };
            let (member, replication) = ClusterMember::join(context, joining).await?;
            (Some(member), replication)
        };

        let service = Service::new(Parts {
            node: context.node.clone(),
            shard: shard.clone(),
            access,
            replication,
            address: ports.advertised,
            bound: ports.clients.remoting.local_address(),
            registrar: member.as_ref().map(|member| member.registrar.clone()),
            name_server,
            cluster: None,
            dialer: context.dialer_to_nodes(),
            configuration: context.live.clone(),
            unhandled: context.connections.unhandled().clone(),
            log_folder: config.shard.store.log_folder.clone(),
            sysfs: sysfs(context.machine.file_system),
        });
        context.spawn(service.watch());
        if let Some(member) = &member {
            cluster::register(context, &member.registrar).await;
        }
        serve_fronts(context, &service, ports.clients, &followers);
        Ok(Self { shard, service, member })
    }
}

fn start_access_control(context: &Context, shard: &Arc<Shard>) -> Arc<AccessControl> {
    let config = &context.config.access;
    let access = AccessControl::new(context.node.clone(), shard.clone(), config.settings.clone());
    if let Some(file) = &config.accounts_file {
        context.spawn(accounts::follow(context.node.clone(), access.clone(), file.clone()));
    }
    access
}

/// Writes what every start tries to. On a full disk the node starts all the same, and its next start tries again.
async fn prepare_log(context: &Context, shard: &Arc<Shard>) {
    let config = &context.config;
    let can_have_replicas = config.role == Role::Broker && config.access.nodes != TrustedNodes::Nobody;
    // Without replicas, nobody can need an older format.
    if config.replication.mode == ReplicationMode::Master
        && !can_have_replicas
        && let Err(error) = shard.store().raise_format(NEWEST_FORMAT)
    {
        tracing::warn!(%error, "cannot raise the log's format");
    }
    if shard.leads()
        && let Err(error) = shard.topics().create_system_topics().await
    {
        tracing::warn!(%error, "the broker's own topics could not be created");
    }
}

/// Where the doctor looks up the log's device. A simulated disk has none, and nothing can lie below `/dev/null`.
pub fn sysfs(file_system: FileSystem) -> PathBuf {
    match file_system {
        FileSystem::Os => "/sys".into(),
        FileSystem::Simulated { .. } => "/dev/null".into(),
    }
}

/// That of HTTP is there without a port too, since a leader answers for the nodes that have one.
pub fn fronts(context: &Context, service: &Arc<Service>) -> (Arc<HttpFront>, Arc<RemotingFront>) {
    let mut allowed_hosts = context.config.http.allowed_hosts.clone();
    allowed_hosts.push(context.config.host.name());
    let http = HttpFront::new(service.clone(), context.connections.clone(), allowed_hosts);
    let answering = http.clone();
    let forwarded_http = Box::new(move |request| Box::pin(answering.clone().answer_forwarded(request)) as _);
    (http, RemotingFront::new(service.clone(), forwarded_http))
}

fn serve_fronts(context: &Context, service: &Arc<Service>, ports: ClientPorts, followers: &Followers) {
    let connections = &context.connections;
    if let Some(listener) = ports.grpc {
        GrpcFront::new(service.clone(), connections.clone()).serve(listener);
    }

    let (http, remoting) = fronts(context, service);
    if let Some(listener) = ports.http {
        http.serve(listener);
    }
    if let Some(listener) = ports.exporter {
        http.serve_exporter(listener);
    }

    followers.serve_with(&remoting);
    for listener in [Some(ports.remoting), ports.vip].into_iter().flatten() {
        let remoting = remoting.clone();
        connections.serve(listener, move |peer| remoting.session(peer, Origin::Client));
    }
}
