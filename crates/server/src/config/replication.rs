//! The keys that join a node to others: name servers by HTTP, master and slaves, and automatic failover.

use std::time::Duration;

use ogive_broker::ReplicationMode;
use ogive_cluster::{AddressServer, MASTER_ID, MasterSettings, NamedNode, RaftSettings};
use ogive_node::Flush;

use super::role::Role;
use super::shard::ShardConfig;
use crate::keys::Keys;
use crate::keys::address::{self, HostAndPort};
use crate::keys::value::{self, Kind, flag, millis, name, number};
use crate::machine::Host;

const ADDRESS_SERVER_PORT: u16 = 8080;
/// What a list of peers must be.
pub const PEERS_FORM: &str = "different nodes, as n0-HOST:PORT;n1-HOST:PORT;n2-HOST:PORT";

#[derive(Clone, Copy, PartialEq)]
enum BrokerRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

const BROKER_ROLES: &[(&str, BrokerRole)] =
    &[("ASYNC_MASTER", BrokerRole::AsyncMaster), ("SYNC_MASTER", BrokerRole::SyncMaster), ("SLAVE", BrokerRole::Slave)];

pub struct ReplicationConfig {
    pub mode: ReplicationMode,
    pub address_server: Option<AddressServer>,
    /// It is empty if there is none.
    pub secret: String,
    pub copy_bytes_a_second: u64,
    pub broker_id: i64,
    /// Where slaves are told to connect, if that is not where clients are.
    pub advertise: Option<HostAndPort>,
    /// Where a master takes slaves.
    pub port: u16,
    pub master: MasterSettings,
    /// Where a slave finds its master without asking a name server.
    pub master_address: Option<String>,
    pub failover: Option<RaftSettings>,
    /// `dLegerSelfId`, or empty.
    pub own_name: String,
    pub election_timeout: Duration,
    pub is_standby: bool,
}

impl Default for ReplicationConfig {
    fn default() -> Self {
        Self {
            mode: ReplicationMode::Master,
            address_server: None,
            secret: String::new(),
            copy_bytes_a_second: 100 << 20,
            broker_id: MASTER_ID,
            advertise: None,
            port: 0,
            master: MasterSettings { slaves: 0, timeout: Duration::from_secs(3) },
            master_address: None,
            failover: None,
            own_name: String::new(),
            election_timeout: Duration::from_millis(400),
            is_standby: false,
        }
    }
}

impl ReplicationConfig {
    pub fn read(&mut self, role: Role, shard: &mut ShardConfig, host: &dyn Host, keys: &mut Keys) {
        if role == Role::Both {
            self.refuse_replication(keys);
            return;
        }
        self.address_server = read_address_server(keys);
        keys.read("clusterSecret", &mut self.secret, value::secret());
        keys.read("maxHaFlowByteInSecond", &mut self.copy_bytes_a_second, number(1 << 20..=u64::MAX));
        keys.read("slaveReadEnable", &mut shard.settings.slave_read, flag());
        keys.ignore("totalReplicas", "a master counts the slaves that connect");
        self.read_master_and_slaves(shard, keys);
        self.read_failover(shard, host, keys);
        self.check_broker_id(keys);
    }

    /// Whether the node cannot do its work unless other nodes can connect to it.
    pub fn needs_callers(&self) -> bool {
        self.mode == ReplicationMode::Elected || self.master.slaves > 0
    }

    fn refuse_replication(&mut self, keys: &mut Keys) {
        let lacking = "replication without a command: use `ogive broker`";
        keys.read("brokerId", &mut self.broker_id, number(-1..=i64::MAX));
        self.check_broker_id(keys);
        keys.refuse("brokerRole", Some("ASYNC_MASTER"), lacking);
        keys.refuse("enableDLegerCommitLog", Some("false"), lacking);
        keys.refuse("inSyncReplicas", Some("1"), lacking);
        keys.refuse("minInSyncReplicas", Some("1"), lacking);
    }

    fn check_broker_id(&mut self, keys: &mut Keys) {
        if self.mode == ReplicationMode::Master && self.broker_id != MASTER_ID {
            self.broker_id = MASTER_ID;
            keys.overrule("brokerId", "0", "as in Apache RocketMQ, a broker is a master unless brokerRole is SLAVE");
        } else if self.mode == ReplicationMode::Slave && self.broker_id <= MASTER_ID {
            keys.contradiction("brokerId", "it must be above 0 for brokerRole=SLAVE");
        }
    }

    fn read_master_and_slaves(&mut self, shard: &mut ShardConfig, keys: &mut Keys) {
        let role = keys.value("brokerRole", BrokerRole::AsyncMaster, value::constant(BROKER_ROLES));
        keys.read("brokerId", &mut self.broker_id, number(-1..=i64::MAX));
        keys.read("brokerIP2", &mut self.advertise, address::advertised());
        self.port = if shard.port == 0 { 0 } else { shard.port.wrapping_add(1) };
        keys.read("haListenPort", &mut self.port, number(0..=u16::MAX));
        self.master_address = keys.value("haMasterAddress", Vec::new(), address::addresses()).pop();
        keys.read("slaveTimeout", &mut self.master.timeout, millis(1));
        let replicas = keys.value("inSyncReplicas", 1, number(1..=9_usize));
        let least_replicas = keys.value("minInSyncReplicas", 1, number(1..=9));
        keys.refuse("allAckInSyncStateSet", Some("false"), super::NO_CONTROLLER);

        match role {
            BrokerRole::AsyncMaster => {}
            BrokerRole::SyncMaster => {
                self.master.slaves = (replicas.max(least_replicas) - 1).max(1);
                // Slaves are sent only what is flushed, so a master that waits for them flushes at once.
                shard.settings.flush = Flush::Sync;
            }
            BrokerRole::Slave => self.mode = ReplicationMode::Slave,
        }
    }

    fn read_failover(&mut self, shard: &mut ShardConfig, host: &dyn Host, keys: &mut Keys) {
        let is_wanted = keys.value("enableDLegerCommitLog", false, flag());
        // It is accepted and shown, but `brokerName` is what names the shard.
        keys.value("dLegerGroup", shard.name.clone(), name());
        let peers = keys.value("dLegerPeers", Vec::new(), peers());
        keys.read("dLegerSelfId", &mut self.own_name, name());
        keys.read("electionTimeout", &mut self.election_timeout, millis(50));
        keys.read("standbyRoute", &mut self.is_standby, flag());
        if !is_wanted {
            if self.is_standby {
                keys.contradiction("standbyRoute", "it needs automatic failover (enableDLegerCommitLog or --peers)");
            }
            return;
        }

        self.mode = ReplicationMode::Elected;
        shard.settings.flush = Flush::Sync;
        let Self { own_name, election_timeout, .. } = self;
        let election_timeout = *election_timeout;
        let is_own = |peer: &&NamedNode| {
            if own_name.is_empty() { host.has_address(&peer.address) } else { peer.name == *own_name }
        };
        let candidates: Vec<_> = peers.iter().filter(is_own).cloned().collect();
        if let [own] = &candidates[..] {
            self.failover = Some(RaftSettings { own: own.clone(), peers, election_timeout });
        } else if !shard.is_joined {
            keys.contradiction("enableDLegerCommitLog", "dLegerSelfId (--node) must name one of dLegerPeers (--peers)");
        }
    }
}

fn read_address_server(keys: &mut Keys) -> Option<AddressServer> {
    let is_wanted = keys.value("fetchNamesrvAddrByAddressServer", false, flag());
    let domain = keys.value("rmqAddressServerDomain", None, address::advertised());
    let subgroup = keys.value("rmqAddressServerSubGroup", "nsaddr".to_owned(), name());
    if !is_wanted {
        return None;
    }
    let Some(domain) = domain else {
        keys.overrule("fetchNamesrvAddrByAddressServer", "false", "it needs rmqAddressServerDomain");
        return None;
    };
    Some(AddressServer { address: domain.with_port_or(ADDRESS_SERVER_PORT), subgroup })
}

/// Parses a list that has the [`PEERS_FORM`].
pub fn parse_peers(text: &str) -> Option<Vec<NamedNode>> {
    let mut peers: Vec<NamedNode> = Vec::new();
    for item in value::items(text) {
        let (name, address) = item.split_once('-')?;
        let peer = NamedNode::new(name, address)?;
        if peers.iter().any(|other| other.name == peer.name || other.address == peer.address) {
            return None;
        }
        peers.push(peer);
    }
    Some(peers)
}

fn peers() -> Kind<Vec<NamedNode>> {
    let show = |peers: &Vec<NamedNode>| {
        let items: Vec<_> = peers.iter().map(NamedNode::to_string).collect();
        items.join(";")
    };
    Kind::new(PEERS_FORM, parse_peers, show)
}
