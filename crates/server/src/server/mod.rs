//! Starting a name server, a shard or both, and joining their parts.

mod accounts;
mod cluster;
mod context;
mod exposure;
mod followers;
mod identity;
mod joined;
mod live;
mod local_routes;
mod ports;
mod running;
mod shard;

use std::future::pending;
use std::sync::Arc;

use anyhow::Result;
use ogive_broker::Shard;
use ogive_cluster::{NameServer, NameServerSettings};
use ogive_front_remoting::NameServerGuard;

use self::context::Context;
use self::joined::JoinedNode;
pub use self::joined::{begin_anew, is_joined_folder, shard_folder};
use self::ports::Ports;
pub use self::ports::{Addresses, JoinedAddresses, ShardAddresses};
use self::running::Kind;
pub use self::running::Running;
use self::shard::ServedShard;
use crate::config::{Config, Role};
use crate::machine::{FileSystem, Machine};

/// The way to start a node.
pub struct Server;

impl Server {
    /// Starts what `config` asks for, on the current Tokio runtime. Once it has returned, every port is served.
    ///
    /// ```no_run
    /// use std::sync::Arc;
    ///
    /// use ogive_server::{Config, Machine, Role, Server, SimulatedHost};
    ///
    /// # async fn example() -> anyhow::Result<()> {
    /// let config = Config::parse(Role::Both, Arc::new(SimulatedHost::default()), "namesrvListenPort=0")?;
    /// let running = Server::start(config, Machine::os()).await?;
    /// println!("{:?}", running.addresses().name_server);
    /// running.stop(std::future::pending()).await
    /// # }
    /// ```
    pub async fn start(config: Config, machine: Machine) -> Result<Running> {
        let context = Arc::new(Context::new(config, machine));
        if context.config.joins() {
            let (node, addresses) = JoinedNode::start(context.clone()).await?;
            return Ok(Running::new(context, addresses, Kind::Joined(node.into())));
        }
        let shard = match context.config.role {
            Role::Both | Role::Broker => Some(shard::open(&context)?),
            Role::NameServer => None,
        };
        match serve(&context, shard.clone()).await {
            Ok((addresses, served)) => {
                Ok(Running::new(context, addresses, served.map_or(Kind::NameServer, Kind::Broker)))
            }
            Err(error) => {
                if let Some(shard) = shard
                    && let Err(error) = shard::close(&context, &shard, pending()).await
                {
                    tracing::warn!(error = format!("{error:#}"), "the data folder was not closed in good order");
                }
                Err(error)
            }
        }
    }
}

async fn serve(context: &Context, shard: Option<Arc<Shard>>) -> Result<(Addresses, Option<ServedShard>)> {
    let config = &context.config;
    let name_server = match config.role {
        Role::Both | Role::NameServer => Some(start_name_server(context)?),
        Role::Broker => None,
    };
    // All are opened before any is served, so that one which is taken leaves nothing half started.
    let ports = Ports::open(config, &*context.machine.network).await?;
    let addresses = ports.addresses();

    let mut served = None;
    if let (Some(shard), Some(ports)) = (shard, ports.shard) {
        served = Some(ServedShard::start(context, shard, ports, name_server.clone()).await?);
    }
    let service = served.as_ref().map(|served| &served.service);

    // The name server answers last, so that no client is told that a topic is missing.
    if let (Some(name_server), Some(listener)) = (name_server, ports.name_server) {
        let guard = match service {
            Some(service) => NameServerGuard::WithUsers(service.access().clone()),
            None => NameServerGuard::Alone(Arc::new(config.access.settings.clone())),
        };
        context.connections.serve(listener, move |peer| guard.guard(peer, name_server.session(peer)));
    }
    exposure::warn(config, service);
    Ok((addresses, served))
}

fn start_name_server(context: &Context) -> Result<Arc<NameServer>> {
    let config = &context.config.name_server;
    let kv_path = match context.machine.file_system {
        FileSystem::Os => Some(config.kv_path.clone()),
        FileSystem::Simulated { .. } => None,
    };
    let settings =
        NameServerSettings { kv_path, order_topics: config.order_topics, scan_interval: config.scan_interval };
    let name_server = NameServer::start(settings, context.live.clone(), context.machine.threads.clone())?;
    context.live.attach(&name_server);
    Ok(name_server)
}
