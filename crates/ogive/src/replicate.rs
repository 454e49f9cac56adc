//! Joins a broker to its cluster: to the other nodes of its group, and to the name servers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ogive_broker::{Mode, TopicEvent};
use ogive_cluster::{Credentials, Identity, Master, Node, Raft, Registrar, Replica, Slave, Standing};
use ogive_gateway::Gateway;
use ogive_remoting::Server;

use crate::config::{Config, Nodes};
use crate::serve::{listen, say};

/// How long a broker waits for its first registrations before it says that it is ready.
const REGISTRATION_WAIT: Duration = Duration::from_millis(300);

/// How long a stopping node forwards for its clients. They ask for their routes every 30 s.
const FORWARDING_TIME: Duration = Duration::from_secs(35);

pub struct Member {
    node: Arc<Node>,
    registrar: Registrar,
    raft: Option<Arc<Raft>>,
}

impl Member {
    pub async fn join(
        config: &Config,
        server: &Server,
        mut gateway: Gateway,
        mut identity: Identity,
    ) -> Result<(Arc<Gateway>, Self)> {
        let (broker, replication) = (gateway.broker.clone(), &config.replication);
        let nodes = config.protection.nodes;
        let credentials = Credentials {
            group: format!("{}/{}", identity.cluster, identity.name),
            secret: replication.secret.clone(),
            tls: config.tls.server.clone(),
            dialer: config.tls.to_nodes.clone(),
            networks: match nodes {
                Nodes::TrustedNetworks | Nodes::Nobody => config.protection.networks.clone(),
                Nodes::Secret | Nodes::WhiteAddresses => config.protection.networks.for_everyone(),
            },
        };
        let node = Node::new(broker.clone(), credentials, replication.copy_bytes_a_second);
        if nodes == Nodes::WhiteAddresses {
            let broker = broker.clone();
            node.admit_only(Box::new(move |address| broker.protection().is_white(address)));
        }
        if nodes == Nodes::Nobody {
            tracing::info!("no slave can follow this broker: with access control, that takes a clusterSecret");
        } else if config.broker.mode == Mode::Master {
            let (listener, bound) = listen(config, replication.port, "haListenPort")?;
            let (host, port) =
                replication.host.clone().unwrap_or((identity.address.host.clone().unwrap_or_default(), None));
            identity.replication = format!("{host}:{}", port.unwrap_or(bound.port()));
            gateway.master = Some(Master::start(node.clone(), listener, replication.master));
            say(format_args!("for slaves   {bound}"));
        }
        let source = broker.clone();
        // Apache's name server insists on the field, whatever the role.
        identity.replication = Some(identity.replication)
            .filter(|known| !known.is_empty())
            .unwrap_or_else(|| identity.address.text(config.listen));
        let registrar = Registrar::new(
            identity,
            Box::new(move || source.routed_topics()),
            config.register_period,
            config.tls.to_name_servers.clone(),
        );
        _ = gateway.registrar.set(registrar.clone());
        let (given, told) = (replication.master_address.clone(), registrar.clone());
        gateway.own_master = Box::new(move || given.clone().or_else(|| told.master()));
        let (gateway, announcer) = (Arc::new(gateway), registrar.clone());
        broker.observe_topics(move |event| match event {
            TopicEvent::Put(topic) => announcer.announce(topic),
            TopicEvent::Deleted(topic) => announcer.withdraw(topic),
        });

        if let Some((own, peers)) = replication.group.clone() {
            crate::identity::check(&config.folder, broker.store())?;
            let port = own.port().context("dLegerPeers names no port")?;
            let (listener, bound) = listen(config, port, "dLegerPeers")?;
            say(format_args!("for peers    {bound} ({})", own.name));
            let (announcer, server, served) = (registrar.clone(), server.clone(), gateway.clone());
            let forwarded =
                Arc::new(move |stream| drop(server.adopt(stream, |peer| served.remoting_session(peer, true))));
            let raft = Raft::start(
                node.clone(),
                own,
                peers,
                replication.election_timeout,
                listener,
                move |standing| announcer.set_standing(standing),
                forwarded,
            );
            _ = gateway.raft.set(raft.await.context("cannot join the broker group")?);
        } else {
            registrar.set_standing(Some(Standing { id: replication.id, term: 0 }));
        }
        if config.broker.mode == Mode::Slave {
            Slave { id: replication.id, master: replication.master_address.clone(), registrar: registrar.clone() }
                .start(&node);
        }

        // As in Apache, addresses that are given win over the address server.
        match replication.address_server.clone().filter(|_| config.name_servers.is_empty()) {
            Some(address_server) => drop(tokio::spawn(address_server.follow(registrar.clone()))),
            None if config.name_servers.is_empty() => {
                tracing::warn!(
                    "no name server is set (-n, namesrvAddr or NAMESRV_ADDR), so clients cannot find this broker"
                );
            }
            None => _ = tokio::time::timeout(REGISTRATION_WAIT, registrar.set_name_servers(&config.name_servers)).await,
        }
        let raft = gateway.raft.get().cloned();
        Ok((gateway, Self { node, registrar, raft }))
    }

    /// Completes when replication cannot go on, with the reason.
    pub async fn failed(&self) -> String {
        self.node.failed().await
    }

    /// If another node of its group can lead: hands over, leaves the routes, and forwards until its clients have had
    /// time to learn of that, or have gone, or `impatience` completes.
    pub async fn retire(&self, server: &Server, impatience: impl Future<Output = ()>) {
        let Some(raft) = self.raft.as_ref().filter(|_| !self.node.has_stopped()) else { return };
        if !raft.retire().await {
            return;
        }
        server.begin_stop();
        tracing::info!(
            "another node leads, and this one forwards for {} s while it has clients. A second signal ends that",
            FORWARDING_TIME.as_secs()
        );
        tokio::select! {
            () = server.without_clients() => {}
            () = tokio::time::sleep(FORWARDING_TIME) => {}
            () = raft.without_leader() => {}
            () = impatience => {}
            _ = self.failed() => {}
        }
    }

    /// Leaves the routes and the group. Replication goes on while clients' last requests `drain`.
    pub async fn leave(self, drain: impl Future<Output = ()>) {
        self.registrar.stop().await;
        drain.await;
        if let Some(raft) = &self.raft {
            raft.stop().await;
        }
        self.node.stop();
    }
}
