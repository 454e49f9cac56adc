//! What all the parts of one node are handed while they start.

use std::sync::Arc;

use ogive_cluster::Timekeeper;
use ogive_node::Node;
use ogive_remoting::{Budget, Dialer};
use tokio_util::sync::CancellationToken;

use super::live::LiveConfig;
use crate::config::Config;
use crate::machine::Machine;

pub struct Context {
    /// The configuration as it was at the start.
    pub config: Arc<Config>,
    pub live: Arc<LiveConfig>,
    pub machine: Machine,
    pub node: Arc<Node>,
    /// Those of all ports that clients use.
    pub connections: ogive_remoting::Server,
    dropped: CancellationToken,
}

impl Context {
    pub fn new(config: Config, machine: Machine) -> Self {
        let config = Arc::new(config);
        let node =
            Node::with_seed(config.settings().clone(), machine.clock.clone(), machine.threads.clone(), machine.seed);
        let connections = ogive_remoting::Server::new(config.idle_timeout)
            .with_tls(config.tls.server.clone())
            .with_trusted_networks(config.access.networks.clone())
            .with_authentication(config.access.settings.authenticates)
            .with_budget(Budget::new(config.access.memory_bytes))
            .with_max_connections(config.host.max_connections());
        let live = LiveConfig::new(config.clone(), node.clone());
        Self { config, live, machine, node, connections, dropped: CancellationToken::new() }
    }

    pub fn dialer_to_nodes(&self) -> Dialer {
        self.config.tls.to_nodes.clone().with_network(self.machine.network.clone())
    }

    pub fn dialer_to_name_servers(&self) -> Dialer {
        self.config.tls.to_name_servers.clone().with_network(self.machine.network.clone())
    }

    /// For a node that forwards requests.
    #[expect(clippy::expect_used, reason = "the node's seed has come from the same source of randomness")]
    pub fn start_timekeeper(&self) -> Arc<Timekeeper> {
        let timekeeper = Timekeeper::new().expect("the system gives random numbers");
        self.spawn(timekeeper.clone().watch_for_stalls());
        timekeeper
    }

    /// Runs a task for as long as this lives.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.dropped.clone().run_until_cancelled_owned(task));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}
