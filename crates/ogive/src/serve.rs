//! Starts a name server, a broker or both, and stops them in good order.

use std::cell::Cell;
use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result};
use ogive_broker::{Broker, Flush, Mode, SystemClock, TopicEvent, User};
use ogive_cluster::{Advertised, Identity, NameServer, Replica};
use ogive_gateway::{Gateway, Warden};
use ogive_remoting::{Budget, Server};
use ogive_store::{NEWEST_FORMAT, OsDisk};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, Live, Nodes, Role};
use crate::host;
use crate::replicate::Member;

/// Threads for reads that wait for the disk, so that consumers far behind cannot crowd out the rest.
const DISK_READERS: usize = 64;

pub fn run(config: Config) -> Result<()> {
    host::raise_open_files();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(DISK_READERS).build()?;
    let result = runtime.block_on(serve(&Arc::new(config)));
    runtime.shutdown_background();
    result
}

/// A closed standard output is no reason to stop.
pub fn say(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

async fn serve(config: &Arc<Config>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let server = server(config);
    let broker = (config.role != Role::NameServer).then(|| open_broker(config)).transpose()?;
    let signals = Cell::new(0);
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        signals.set(signals.get() + 1);
    };
    let result = async {
        let member = start(config, &server, broker.as_ref()).await?;
        warn_of_exposure(config, broker.as_deref());
        say("ogive is ready");
        let failure = tokio::select! {
            () = signalled() => None,
            Some(failure) = async { Some(member.as_ref()?.failed().await) } => Some(failure),
        };
        tracing::info!("stopping");
        match member {
            Some(member) => {
                member.retire(&server, signalled()).await;
                member.leave(server.stop()).await;
            }
            None => server.stop().await,
        }
        failure.map_or(Ok(()), |failure| Err(anyhow::anyhow!(failure)))
    }
    .await;
    let close = tokio::task::spawn_blocking(move || broker.as_ref().map(Broker::close).transpose());
    // A stalled disk would keep the process for ever, against the operator's repeated wish.
    let gives_up = async {
        while signals.get() < 2 {
            signalled().await;
        }
        tokio::time::sleep(config.broker.flush_timeout).await;
    };
    let closed = tokio::select! {
        closed = close => closed?.map(drop).map_err(anyhow::Error::from),
        () = gives_up => Err(anyhow::anyhow!("the disk does not answer")),
    };
    result.and(closed.context("the last writes may not be on the disk"))
}

fn server(config: &Config) -> Server {
    let protection = &config.protection;
    Server::new(config.idle_timeout)
        .with_tls(config.tls.server.clone())
        .with_networks(protection.networks.clone())
        .with_authentication(protection.access.authenticates)
        .with_budget(Budget::new(protection.memory_bytes))
        .with_max_connections(host::max_connections())
}

fn open_broker(config: &Config) -> Result<Arc<Broker>> {
    let broker =
        Broker::open(config.broker.clone(), Arc::new(OsDisk), &config.store(), Arc::new(SystemClock::default()))?;
    broker.protect(config.protection.access.clone());
    config.protection.file.clone().map(|file| tokio::spawn(crate::accounts::follow(broker.clone(), file)));
    Ok(broker)
}

fn warn_of_exposure(config: &Config, broker: Option<&Broker>) {
    let (access, listen) = (&config.protection.access, config.listen);
    if !access.authenticates && !listen.is_loopback() {
        tracing::warn!(
            "listening on {listen}, and nothing authenticates: anyone on a private network or in trustedNetworks has \
             full access, and others are refused. To change that, set authorizationEnabled=true and \
             initAuthenticationUser=NAME:PASSWORD"
        );
    } else if access.authenticates && broker.is_some_and(|broker| broker.leads() && broker.users().is_empty()) {
        tracing::warn!(
            "access control is on, and there is no user: initAuthenticationUser=NAME:PASSWORD makes the first"
        );
    }
    let has_white_addresses = |user: &Arc<User>| !user.trusted.texts().is_empty();
    let has_white_list = !access.trusted.texts().is_empty() || access.listed.values().any(has_white_addresses);
    if has_white_list && access.file_is_secondary {
        tracing::warn!(
            "the white addresses of aclFile are ignored: with authenticationEnabled or authorizationEnabled, every \
             request is signed"
        );
    }
    let is_outdated = |user: &&Arc<User>| {
        broker.and_then(|broker| broker.user(&user.name)).is_some_and(|now| now.password != user.password)
    };
    for user in access.initial.values().filter(is_outdated) {
        tracing::warn!("user {} exists already, and keeps its password: `ogive user password` changes it", user.name);
    }
}

pub fn listen(config: &Config, port: u16, key: &str) -> Result<(TcpListener, SocketAddr)> {
    let address = SocketAddr::new(config.listen, port);
    let listener = ogive_remoting::bind(address).with_context(|| format!("cannot listen on {address} ({key})"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Opens the ports. The name server's comes last, so that no client is told that a topic is missing.
async fn start(config: &Arc<Config>, server: &Server, broker: Option<&Arc<Broker>>) -> Result<Option<Member>> {
    let live = Live::new(config.clone());
    let name_server =
        (config.role != Role::Broker).then(|| NameServer::start(config.name_server(), live.clone())).transpose()?;
    name_server.as_ref().map(|name_server| live.name_server.set(name_server.clone()));
    broker.map(|broker| live.broker.set(broker.clone()));
    let member = match broker {
        Some(broker) => start_broker(config, server, broker, live).await?,
        None => None,
    };
    if let Some(name_server) = name_server {
        let (listener, address) = listen(config, config.name_server_port, config.role.name_server_port_key())?;
        let warden =
            broker.cloned().map_or_else(|| Warden::Alone(Arc::new(config.protection.access.clone())), Warden::Broker);
        server.serve(listener, move |peer| warden.guard(peer, name_server.session(peer)));
        say(format_args!("name server  {address}"));
    }
    Ok(member)
}

async fn start_broker(
    config: &Config,
    server: &Server,
    broker: &Arc<Broker>,
    live: Arc<Live>,
) -> Result<Option<Member>> {
    if config.broker.mode == Mode::Master && (config.role == Role::Both || config.protection.nodes == Nodes::Nobody) {
        // No replica can need an older one. On a full disk the next start tries again.
        if let Err(error) = broker.store().raise_format(NEWEST_FORMAT) {
            tracing::warn!("cannot raise the log's format: {error}");
        }
    }
    if broker.leads()
        && let Err(refusal) = broker.create_system_topics().await
    {
        tracing::warn!("the broker's own topics could not be created: {refusal}");
    }
    let (listener, bound) = listen(config, config.port, "listenPort")?;
    let (settings, address) = (&config.broker, advertised(config, bound));
    let elsewhere = address.host.as_ref().filter(|_| address.socket(bound.ip()) != bound || address.ip.is_none());
    let advertised = elsewhere.map(|_| format!(", advertised as {}", address.text(bound.ip()))).unwrap_or_default();
    let flush = match settings.flush {
        Flush::Sync => "flushed before each acknowledgement",
        Flush::Async => "flushed in the background",
    };
    say(format_args!("data         {} ({flush})", config.folder.display()));
    say(format_args!("broker       {bound} ({}{advertised})", settings.name));

    let (cluster, name) = (settings.cluster.clone(), settings.name.clone());
    let identity = Identity {
        cluster,
        name,
        address: address.clone(),
        replication: String::new(),
        stands_by: config.replication.stands_by,
    };
    let gateway = Gateway {
        broker: broker.clone(),
        server: server.clone(),
        dialer: config.tls.to_nodes.clone(),
        address,
        master: None,
        raft: Default::default(),
        registrar: Default::default(),
        name_server: live.name_server.get().cloned(),
        own_master: Box::new(|| None),
        console: Default::default(),
        is_ready: Default::default(),
        configuration: live.clone(),
    };
    let (gateway, member) = match live.name_server.get() {
        Some(name_server) => {
            register_locally(config, broker, identity, name_server);
            (Arc::new(gateway), None)
        }
        None => {
            Member::join(config, server, gateway, identity).await.map(|(gateway, member)| (gateway, Some(member)))?
        }
    };

    if let Some(port) = config.grpc_port {
        let (listener, bound) = listen(config, port, "grpcServerPort")?;
        gateway.serve_grpc(listener);
        say(format_args!("gRPC         {bound}"));
    }
    crate::console::start(config, server, &gateway, bound)?;

    // Old Java clients, and new ones on request, send to the port two below.
    let is_free = |port: &u16| *port > 0 && (config.role == Role::Broker || *port != config.name_server_port);
    let second = config.port.checked_sub(2).filter(is_free).map(|port| listen(config, port, "listenPort - 2"));
    let second = second.and_then(|second| second.inspect_err(|error| tracing::warn!("{error:#}")).ok());
    for listener in [listener].into_iter().chain(second.map(|(listener, _)| listener)) {
        let gateway = gateway.clone();
        server.serve(listener, move |peer| gateway.remoting_session(peer, false));
    }
    Ok(member)
}

fn advertised(config: &Config, bound: SocketAddr) -> Advertised {
    let own = match config.role {
        _ if !bound.ip().is_unspecified() => Some(bound.ip()),
        // Its own name server can tell each client the address that it came through.
        Role::Both => None,
        _ => Some(host::address()),
    };
    let (host, port) =
        config.advertise.clone().map_or((own.map(|ip| ip.to_string()), None), |(host, port)| (Some(host), port));
    let ip = host
        .as_deref()
        .and_then(|host| (host, 0).to_socket_addrs().ok()?.map(|at| at.ip()).min_by_key(|ip| ip.is_ipv6()));
    Advertised { host, ip, port: port.unwrap_or(bound.port()) }
}

fn register_locally(config: &Config, broker: &Arc<Broker>, identity: Identity, name_server: &Arc<NameServer>) {
    let (routes, own) = (name_server.clone(), identity.clone());
    broker.observe_topics(move |event| match event {
        TopicEvent::Put(topic) => routes.put_local(&own, [topic]),
        TopicEvent::Deleted(topic) => routes.remove_local(&own, &topic),
    });
    name_server.put_local(&identity, broker.routed_topics());
    let (broker, name_server, period) = (broker.clone(), name_server.clone(), config.register_period);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(period).await;
            let topics = broker.routed_topics();
            let names: Vec<String> = topics.iter().map(|topic| topic.topic_name.clone()).collect();
            name_server.put_local(&identity, topics);
            // One that was deleted meanwhile has just been put back.
            for name in names.iter().filter(|name| broker.topic(name).is_err()) {
                name_server.remove_local(&identity, name);
            }
        }
    });
}
