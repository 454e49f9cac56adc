//! A node that is started with `--join`: a name server, a replica of the catalog, some shards' replicas, and a port for
//! every shard.

mod brought;
mod folder;
mod hosting;
mod joining;
mod replica;
mod shard_ports;
mod stopping;

use std::collections::BTreeMap;
use std::future::{pending, ready};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use ogive_broker::Shard;
use ogive_cluster::{Advertised, Mesh, NameServer, member_of_node};
use ogive_front_grpc::GrpcFront;
use ogive_front_remoting::NameServerGuard;
use ogive_model::cluster::{CATALOG, NodeId, ShardNumber};
use ogive_service::cluster::{Cluster, ClusterParts, Introduction};
use ogive_service::{AccessControl, Service};
use ogive_store::{Options, UNFINISHED};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::brought::Brought;
use self::folder::NodeFile;
pub use self::folder::{begin_anew, is_joined_folder, shard_folder};
use self::hosting::Replicas;
use self::joining::Joining;
use self::replica::Replica;
use self::shard_ports::ShardPorts;
use super::context::Context;
use super::ports::{Addresses, JoinedPorts};
use super::{accounts, cluster, exposure, shard};

/// How long a start waits to hear whether the node is refused, and for its routes. Clients' connections wait meanwhile.
const BEGINNING_TIME: Duration = Duration::from_millis(2500);
const PORT_WARNING_PERIOD: Duration = Duration::from_secs(60);

/// What the parts of a joined node share.
pub struct Joined {
    context: Arc<Context>,
    cluster: Arc<Cluster>,
    catalog: Arc<Shard>,
    access: Arc<AccessControl>,
    name_server: Arc<NameServer>,
    /// Where clients are told to reach it, with the first shard's port.
    advertised: Advertised,
    file: Mutex<NodeFile>,
    replicas: AsyncMutex<Replicas>,
    shard_ports: Mutex<ShardPorts>,
    name_server_port: ogive_remoting::Server,
    grpc_port: ogive_remoting::Server,
    port_warnings: Mutex<BTreeMap<u16, Instant>>,
    /// Why it cannot go on.
    failure: watch::Sender<Option<String>>,
    /// It opens no more replicas or ports.
    stopping: CancellationToken,
}

/// A joined node that is running.
pub struct JoinedNode {
    node: Arc<Joined>,
    catalog: Replica,
    tasks: DropGuard,
}

/// What a node finds in its folder.
struct Opened {
    file: NodeFile,
    catalog: Arc<Shard>,
    brought: Option<Brought>,
}

impl Opened {
    /// It blocks.
    async fn open(context: &Context) -> Result<Self> {
        let config = &context.config;
        let disk = &*context.machine.disk;
        let root = &config.shard.store;
        let is_unfinished = disk.open(&root.folder.join(UNFINISHED)).is_ok();
        ensure!(
            !is_unfinished,
            "{}: its import or restore is unfinished. Empty it, and begin again",
            root.folder.display()
        );
        let saved = NodeFile::load(disk, &root.folder)?;
        let mut file = saved.clone().unwrap_or_else(|| NodeFile::new(NodeId(context.node.random())));
        let is_bringing = !file.is_member && file.restored.is_empty() && ogive_store::has_log(disk, root)?;
        let mut opened = Vec::new();
        let mut open_all = || -> Result<(Arc<Shard>, Option<Brought>)> {
            let mut brought = None;
            if is_bringing {
                let name = file.brought.clone().unwrap_or_else(|| config.shard_name().into());
                file.brought = Some(name.clone());
                let shard = Joined::open(context, file.options(root, &name), &name)?;
                opened.push(shard.clone());
                brought = Some(Brought::examine(config, shard)?);
            }
            let catalog = Joined::open(context, file.options(root, CATALOG), CATALOG)?;
            opened.push(catalog.clone());
            if saved.is_none() {
                NodeFile::new(file.id).save(disk, &root.folder)?;
            }
            Ok((catalog, brought))
        };
        match open_all() {
            Ok((catalog, brought)) => Ok(Self { file, catalog, brought }),
            Err(error) => {
                for shard in opened {
                    // The first error is the one that matters.
                    _ = shard::close(context, &shard, pending()).await;
                }
                Err(error)
            }
        }
    }
}

impl JoinedNode {
    pub async fn start(context: Arc<Context>) -> Result<(Self, Addresses)> {
        let config = context.config.clone();
        // All are opened before the folder is, so that one which is taken changes nothing.
        let ports = JoinedPorts::open(&config, &*context.machine.network).await?;
        let addresses = ports.addresses(&config);
        let name_server = super::start_name_server(&context)?;
        let Opened { file, catalog, brought } = Opened::open(&context).await?;
        let node = Joined::assemble(context.clone(), file, catalog, brought.as_ref(), name_server, ports.advertised);

        let own = member_of_node(node.cluster.mesh().id());
        let catalog = Replica::start(&node, node.catalog.clone(), own, ShardNumber::default().port()).await?;
        let running = CancellationToken::new();
        let started = Self { node: node.clone(), catalog, tasks: running.clone().drop_guard() };
        node.cluster.mesh().listen(ports.nodes, node.cluster.answerer());
        if let Err(error) = started.begin(brought, &running).await {
            // The first error is the one that matters.
            _ = started.stop(pending()).await;
            return Err(error);
        }

        let Replica { service, http, remoting, .. } = &started.catalog;
        if let Some(listener) = ports.grpc {
            GrpcFront::new(service.clone(), node.grpc_port.clone()).serve(listener);
        }
        if let Some(listener) = ports.http {
            http.serve(listener);
        }
        if let Some(listener) = ports.exporter {
            http.serve_exporter(listener);
        }
        let guard = NameServerGuard::Joined(remoting.clone());
        let name_server = node.name_server.clone();
        node.name_server_port.serve(ports.name_server, move |peer| guard.guard(peer, name_server.session(peer)));
        exposure::warn(&config, Some(service));
        Ok((started, addresses))
    }

    /// Starts the node's tasks, and waits a moment for the first outcome of joining.
    async fn begin(&self, brought: Option<Brought>, running: &CancellationToken) -> Result<()> {
        let node = &self.node;
        if let Some(Brought { shard, member, description }) = brought.clone() {
            let mut replicas = node.replicas.lock().await;
            replicas.brought = Some(shard.clone());
            // The rest of its group needs its vote, so it runs before the cluster has admitted it.
            if let Some(member) = member {
                let replica = Replica::start(node, shard, member, description.port).await?;
                replicas.brought = None;
                replicas.running.insert(description.name.clone(), replica);
                let opened = node.shard_ports.lock().open_former(node, description.port, &description.name);
                opened.with_context(|| format!("cannot listen on port {} (listenPort)", description.port))?;
            }
        }
        let has_begun = CancellationToken::new();
        let joining = Joining {
            node: node.clone(),
            brought,
            has_begun: has_begun.clone(),
            call_backs: 0,
            has_met_stranger: false,
        };
        let watched = node.clone();
        tokio::spawn(running.clone().run_until_cancelled_owned(node.cluster.clone().run()));
        tokio::spawn(running.clone().run_until_cancelled_owned(async move {
            let excluded = async { Err::<(), _>(watched.cluster.mesh().excluded().await.into()) };
            if let Err(error) = tokio::try_join!(joining.run(), excluded) {
                watched.fail(error);
            }
        }));
        tokio::spawn(node.clone().keep_hosting());
        tokio::spawn(running.clone().run_until_cancelled_owned(node.clone().leave_when_asked()));
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            _ = timeout(BEGINNING_TIME, has_begun.cancelled()) => Ok(()),
        }
    }

    /// The service of its replica of the catalog.
    pub fn service(&self) -> &Arc<Service> {
        &self.catalog.service
    }

    /// Completes when the node cannot go on, with the reason.
    pub async fn failed(&self) -> anyhow::Error {
        match self.node.failure.subscribe().wait_for(Option::is_some).await.map(|failure| failure.clone()) {
            Ok(Some(failure)) => anyhow!(failure),
            _ => ready(anyhow!("the node has ended")).await,
        }
    }
}

impl Joined {
    fn assemble(
        context: Arc<Context>,
        file: NodeFile,
        catalog: Arc<Shard>,
        brought: Option<&Brought>,
        name_server: Arc<NameServer>,
        advertised: Advertised,
    ) -> Arc<Self> {
        let config = &context.config;
        let users = brought.map_or(&catalog, |brought| &brought.shard).clone();
        let access =
            AccessControl::with_users_of(context.node.clone(), catalog.clone(), users, config.access.settings.clone());
        if let Some(path) = &config.access.accounts_file {
            context.spawn(accounts::follow(context.node.clone(), access.clone(), path.clone()));
        }
        let timekeeper = context.start_timekeeper();
        let settings = cluster::replication_settings(&context, &access);
        let mesh = Mesh::new(file.id, config.join.address.clone(), settings, timekeeper.clone());
        let introduction = Introduction {
            id: file.id,
            is_joined: file.cluster.is_some() || catalog.store().tip().frames > 0,
            cluster: None,
            founders: None,
            // A node that brings a shard founds the cluster, so that this shard keeps the first port.
            rank: (brought.is_none(), config.join.address.clone()),
        };
        let parts = ClusterParts {
            node: context.node.clone(),
            mesh,
            timekeeper,
            catalog: catalog.clone(),
            name_server: name_server.clone(),
            rebuild_after: config.join.rebuild_after,
        };
        let cluster = Cluster::new(parts, introduction);
        if file.is_member {
            cluster.become_member();
        }
        Arc::new(Self {
            name_server_port: context.connections.for_separate_ports(),
            grpc_port: context.connections.for_separate_ports(),
            context,
            cluster,
            catalog,
            access,
            name_server,
            advertised,
            file: Mutex::new(file),
            replicas: AsyncMutex::default(),
            shard_ports: Mutex::default(),
            port_warnings: Mutex::default(),
            failure: watch::Sender::new(None),
            stopping: CancellationToken::new(),
        })
    }

    fn options(&self, shard: &str) -> Options {
        self.file.lock().options(&self.context.config.shard.store, shard)
    }

    /// Changes `node.json`, durably. Only the task that joins calls it.
    async fn change_file(&self, change: impl FnOnce(&mut NodeFile)) -> Result<()> {
        let mut file = self.file.lock().clone();
        change(&mut file);
        if *self.file.lock() == file {
            return Ok(());
        }
        let (disk, folder, saved) =
            (self.context.machine.disk.clone(), self.context.config.folder().to_owned(), file.clone());
        self.context.machine.threads.run_blocking(move || saved.save(&*disk, &folder)).await??;
        *self.file.lock() = file;
        Ok(())
    }

    fn become_member(&self) {
        self.access.use_own_users();
        self.cluster.become_member();
    }

    /// The first failure is the cause of any others.
    fn fail(&self, error: anyhow::Error) {
        self.failure.send_if_modified(|failure| failure.is_none() && failure.replace(format!("{error:#}")).is_none());
    }

    fn warn_of_port(&self, port: u16, shard: &str, error: &io::Error) {
        let mut warnings = self.port_warnings.lock();
        if warnings.get(&port).is_none_or(|at| at.elapsed() >= PORT_WARNING_PERIOD) {
            warnings.insert(port, Instant::now());
            tracing::error!(port, shard, %error, "cannot listen on a shard's port, and keeps trying");
        }
    }

    /// Leaves the folder of a node that was refused as it was.
    fn tidy_after_refusal(&self) {
        let file = self.file.lock().clone();
        let has_nothing = file.cluster.is_none() && file.restored.is_empty() && self.catalog.store().tip().frames == 0;
        if has_nothing && self.failure.borrow().is_some() {
            let disk = &*self.context.machine.disk;
            // What stays does no harm, also to plain `ogive`.
            _ = ogive_store::erase(disk, &self.options(CATALOG));
            _ = NodeFile::remove(disk, self.context.config.folder());
        }
    }
}
