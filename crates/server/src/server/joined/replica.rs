//! One replica on a joined node, with its consensus, its service and the tasks of its leader.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use ogive_broker::Shard;
use ogive_cluster::{
    Advertised, Identity, Mesh, NamedNode, Raft, RaftParts, RaftSettings, Registrar, Replicator, RouteRole,
};
use ogive_front_http::HttpFront;
use ogive_front_remoting::RemotingFront;
use ogive_model::cluster::CATALOG;
use ogive_remoting::Listener;
use ogive_service::{Parts, Replication, Service};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::Joined;
use crate::server::followers::Followers;
use crate::server::{cluster, identity, shard};

/// Has the log name a shard in what is said within it.
pub fn span_of(shard: &str) -> Span {
    tracing::info_span!("shard", name = shard.trim_start_matches('@'))
}

/// A replica that is running.
pub struct Replica {
    pub shard: Arc<Shard>,
    pub member: NamedNode,
    pub raft: Arc<Raft>,
    pub service: Arc<Service>,
    pub http: Arc<HttpFront>,
    /// It serves the connections over which other nodes forward.
    pub remoting: Arc<RemotingFront>,
    replicator: Arc<Replicator>,
    /// Set if the node has further name servers, such as those that an adopted group's clients still use.
    registrar: Option<Registrar>,
    stopping: CancellationToken,
    tasks: JoinHandle<Option<()>>,
}

impl Replica {
    /// Starts an open shard as `member`. Clients reach it at `port`.
    pub async fn start(node: &Arc<Joined>, shard: Arc<Shard>, member: NamedNode, port: u16) -> Result<Self> {
        let span = span_of(shard.name());
        Self::start_in_span(node, shard, member, port).instrument(span).await
    }

    async fn start_in_span(node: &Arc<Joined>, shard: Arc<Shard>, member: NamedNode, port: u16) -> Result<Self> {
        let Joined { context, cluster, .. } = &**node;
        let config = &context.config;
        let name = shard.name();
        let options = node.options(name);
        let gateway = cluster.gateway(name);
        let machine = context.machine.clone();
        let (checked, folder) = (shard.clone(), options.folder.clone());
        context.machine.threads.run_blocking(move || identity::check(&machine, &folder, checked.store())).await??;

        let address = Advertised { port, ..node.advertised.clone() };
        let has_name_servers = !config.shard.name_servers.is_empty() || config.replication.address_server.is_some();
        let registrar = (name != CATALOG && has_name_servers).then(|| {
            let identity = Identity {
                cluster: config.settings().cluster.clone(),
                shard: name.into(),
                replication_address: address.text(config.listen),
                address: address.clone(),
                is_standby: false,
            };
            cluster::registrar(context, &shard, identity)
        });

        let settings = gateway.link().settings(&config.settings().cluster);
        let replicator = Replicator::new(shard.replica(), settings, context.machine.threads.clone());
        let mut peers = ogive_cluster::logged_members(shard.store())?;
        if peers.is_empty() {
            peers.push(member.clone());
        }
        let parts = RaftParts {
            replicator: replicator.clone(),
            listener: former_listener(node, name, &member).await?,
            settings: RaftSettings {
                own: member.clone(),
                peers,
                election_timeout: config.replication.election_timeout,
            },
            forwarder: gateway.forwarder().clone(),
            link: Some(gateway.link().clone()),
        };
        let followers = Followers::new(context.connections.clone());
        let (announcer, acceptor) = (registrar.clone(), followers.clone());
        let (mesh, own_shard) = (cluster.mesh().clone(), name.to_owned());
        let announce = move |role: Option<RouteRole>| {
            if let Some(registrar) = &announcer {
                registrar.set_role(role.filter(|_| !is_port_of_other_shard(&mesh, &own_shard, port)));
            }
        };
        let raft = Raft::start(parts, &*context.machine.clock, announce, move |stream| acceptor.accept(stream)).await;
        let raft =
            raft.inspect_err(|_| replicator.stop()).with_context(|| format!("cannot start the replica of {name}"))?;

        let service = Service::new(Parts {
            node: context.node.clone(),
            shard: shard.clone(),
            access: if name == CATALOG { node.access.clone() } else { node.access.for_shard(shard.clone()) },
            replication: Replication::Raft(raft.clone()),
            address,
            bound: SocketAddr::new(config.listen, port),
            registrar: registrar.clone(),
            name_server: Some(node.name_server.clone()),
            cluster: Some(cluster.clone()),
            dialer: context.dialer_to_nodes(),
            configuration: context.live.clone(),
            unhandled: context.connections.unhandled().clone(),
            log_folder: options.log_folder,
            sysfs: shard::sysfs(context.machine.file_system),
        });
        let (http, remoting) = shard::fronts(context, &service);
        followers.serve_with(&remoting);

        let stopping = CancellationToken::new();
        let (leading, watching, failing) = (cluster.host(service.clone()), service.watch(), replicator.clone());
        let (failed_node, failed_shard) = (Arc::downgrade(node), name.to_owned());
        let tasks = async move {
            tokio::select! {
                _ = async { tokio::join!(leading, watching) } => {}
                failure = failing.stopped() => {
                    if let (Some(failure), Some(node)) = (failure, failed_node.upgrade()) {
                        node.fail(anyhow::Error::from(failure).context(failed_shard));
                    }
                }
            }
        };
        let tasks = tokio::spawn(stopping.clone().run_until_cancelled_owned(tasks).in_current_span());
        if let Some(registrar) = &registrar {
            cluster::register(context, registrar).await;
        }
        Ok(Self { shard, member, raft, service, http, remoting, replicator, registrar, stopping, tasks })
    }

    /// Takes it out of the further name servers' routes.
    pub async fn leave_routes(&self) {
        if let Some(registrar) = &self.registrar {
            registrar.stop().await;
        }
    }

    /// Leaves consensus. The shard has yet to be closed.
    pub async fn stop(self, node: &Joined) -> Arc<Shard> {
        self.stopping.cancel();
        self.leave_routes().await;
        // It ends by being cancelled, or has ended with its replicator.
        _ = self.tasks.await;
        node.cluster.let_go(self.shard.name());
        self.raft.stop().await;
        self.replicator.stop();
        self.shard
    }
}

/// Whether the port that a replica of `shard` would register still serves the shard that this node has brought.
fn is_port_of_other_shard(mesh: &Mesh, shard: &str, port: u16) -> bool {
    let Some(map) = mesh.map() else { return false };
    let former = map.node_with(mesh.id()).and_then(|(_, node)| node.former_port.as_ref());
    former.is_some_and(|former| former.blocks(shard, port))
}

/// The port at which the nodes of an adopted group call each other, for as long as some of them have not joined.
async fn former_listener(node: &Joined, shard: &str, member: &NamedNode) -> Result<Option<Listener>> {
    let map = node.cluster.mesh().map();
    let is_needed = map.as_ref().and_then(|map| map.shards.get(shard)).is_none_or(|entry| entry.awaits_members());
    let Some((host, port)) = member.address.rsplit_once(':').filter(|_| is_needed) else { return Ok(None) };
    let network = &node.context.machine.network;
    let mut address = SocketAddr::new(node.context.config.listen, port.parse()?);
    if !address.ip().is_unspecified()
        && let Ok(resolved) = network.resolve(host.trim_matches(['[', ']']), address.port()).await
        && !resolved.contains(&address)
        && let Some(own) = resolved.into_iter().find(|own| node.context.config.host.has_address(&own.to_string()))
    {
        address = own;
    }
    Ok(Some(network.listen(address).with_context(|| format!("cannot listen on {address} (dLegerPeers)"))?))
}
