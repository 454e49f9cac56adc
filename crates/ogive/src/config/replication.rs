//! The keys that join a broker to others: name servers by HTTP, master and slaves, and automatic failover.

use std::time::Duration;

use ogive_broker::{Flush, Mode, Settings};
use ogive_cluster::{AddressServer, MasterSettings, Peer};

use super::Role;
use super::keys::Keys;
use super::value::{self, Kind, flag, kind, millis, name, number};
use crate::host;

pub struct Replication {
    pub address_server: Option<AddressServer>,
    pub secret: String,
    pub copy_bytes_a_second: u64,
    /// `brokerId`.
    pub id: i64,
    /// Where slaves connect.
    pub host: Option<(String, Option<u16>)>,
    pub port: u16,
    pub master: MasterSettings,
    pub master_address: Option<String>,
    /// This node and all of its group, under automatic failover.
    pub group: Option<(Peer, Vec<Peer>)>,
    pub election_timeout: Duration,
    pub stands_by: bool,
}

impl Default for Replication {
    fn default() -> Self {
        Self {
            address_server: None,
            secret: String::new(),
            copy_bytes_a_second: 100 << 20,
            id: 0,
            host: None,
            port: 0,
            master: MasterSettings { slaves: 0, timeout: Duration::from_secs(3) },
            master_address: None,
            group: None,
            election_timeout: Duration::from_millis(400),
            stands_by: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum BrokerRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

const BROKER_ROLES: &[(&str, BrokerRole)] =
    &[("ASYNC_MASTER", BrokerRole::AsyncMaster), ("SYNC_MASTER", BrokerRole::SyncMaster), ("SLAVE", BrokerRole::Slave)];

pub const PEERS: &str = "different nodes, as n0-HOST:PORT;n1-HOST:PORT;n2-HOST:PORT";

pub fn read_peers(text: &str) -> Option<Vec<Peer>> {
    let entries = text.split([';', ',']).map(str::trim).filter(|entry| !entry.is_empty());
    let peers: Vec<Peer> = entries
        .map(|entry| entry.split_once('-').and_then(|(name, address)| Peer::new(name, address)))
        .collect::<Option<_>>()?;
    let is_alone = |peer: &Peer| {
        peers.iter().filter(|other| other.name == peer.name || other.address == peer.address).count() == 1
    };
    peers.iter().all(is_alone).then(|| peers.clone())
}

fn peers() -> Kind<Vec<Peer>> {
    let show = |peers: &Vec<Peer>| {
        peers.iter().map(|peer| format!("{}-{}", peer.name, peer.address)).collect::<Vec<_>>().join(";")
    };
    kind(PEERS, read_peers, show)
}

impl Replication {
    /// `port` is the one that clients connect to.
    pub(super) fn read(&mut self, role: Role, port: u16, settings: &mut Settings, keys: &mut Keys) {
        if role == Role::Both {
            let lacking = "replication without a command: use `ogive broker`";
            keys.read("brokerId", &mut self.id, number(-1..=i64::MAX));
            self.check_id(Mode::Master, keys);
            keys.refuse("brokerRole", &["ASYNC_MASTER"], lacking);
            keys.refuse("enableDLegerCommitLog", &["false"], lacking);
            keys.refuse("inSyncReplicas", &["1"], lacking);
            return keys.refuse("minInSyncReplicas", &["1"], lacking);
        }
        self.read_address_server(keys);
        keys.read("clusterSecret", &mut self.secret, value::secret());
        keys.read("maxHaFlowByteInSecond", &mut self.copy_bytes_a_second, number(1 << 20..=u64::MAX));
        keys.read("slaveReadEnable", &mut settings.slave_read, flag());
        keys.ignore("totalReplicas", "a master counts the slaves that connect");
        self.read_master_and_slaves(port, settings, keys);
        self.read_failover(settings, keys);
        self.check_id(settings.mode, keys);
    }

    fn check_id(&mut self, mode: Mode, keys: &mut Keys) {
        if mode == Mode::Master && self.id != 0 {
            self.id = 0;
            keys.overrule("brokerId", "0", "as in Apache RocketMQ, a broker is a master unless brokerRole is SLAVE");
        } else if mode == Mode::Slave && self.id <= 0 {
            keys.contradiction("brokerId", "it must be above 0 for brokerRole=SLAVE");
        }
    }

    fn read_address_server(&mut self, keys: &mut Keys) {
        let (mut wanted, mut domain, mut group) = (false, None, "nsaddr".to_owned());
        keys.read("fetchNamesrvAddrByAddressServer", &mut wanted, flag());
        keys.read("rmqAddressServerDomain", &mut domain, value::advertised());
        keys.read("rmqAddressServerSubGroup", &mut group, name());
        let address = domain.filter(|_| wanted).map(|(host, port)| format!("{host}:{}", port.unwrap_or(8080)));
        if wanted && address.is_none() {
            keys.overrule("fetchNamesrvAddrByAddressServer", "false", "it needs rmqAddressServerDomain");
        }
        self.address_server = address.map(|address| AddressServer { address, group });
    }

    fn read_master_and_slaves(&mut self, port: u16, settings: &mut Settings, keys: &mut Keys) {
        let (mut role, mut replicas, mut least, mut master) = (BrokerRole::AsyncMaster, 1, 1, Vec::new());
        self.port = if port == 0 { 0 } else { port.wrapping_add(1) };
        keys.read("brokerRole", &mut role, value::constant(BROKER_ROLES));
        keys.read("brokerId", &mut self.id, number(-1..=i64::MAX));
        keys.read("brokerIP2", &mut self.host, value::advertised());
        keys.read("haListenPort", &mut self.port, number(0..=u16::MAX));
        keys.read("haMasterAddress", &mut master, value::addresses());
        keys.read("slaveTimeout", &mut self.master.timeout, millis(1));
        keys.read("inSyncReplicas", &mut replicas, number(1..=9_usize));
        keys.read("minInSyncReplicas", &mut least, number(1..=9));
        keys.refuse("allAckInSyncStateSet", &["false"], "controller mode");
        self.master_address = master.pop();
        if role == BrokerRole::SyncMaster {
            // Slaves are sent only what is flushed, so a master that waits for them flushes at once.
            (self.master.slaves, settings.flush) = ((replicas.max(least) - 1).max(1), Flush::Sync);
        } else if role == BrokerRole::Slave {
            settings.mode = Mode::Slave;
        }
    }

    fn read_failover(&mut self, settings: &mut Settings, keys: &mut Keys) {
        let (mut wanted, mut peers, mut own) = (false, Vec::new(), String::new());
        keys.read("enableDLegerCommitLog", &mut wanted, flag());
        keys.read("dLegerGroup", &mut settings.name.clone(), name());
        keys.read("dLegerPeers", &mut peers, self::peers());
        keys.read("dLegerSelfId", &mut own, name());
        keys.read("electionTimeout", &mut self.election_timeout, millis(50));
        keys.read("standbyRoute", &mut self.stands_by, flag());
        if !wanted {
            if self.stands_by {
                keys.contradiction("standbyRoute", "it needs automatic failover (enableDLegerCommitLog or --peers)");
            }
            return;
        }
        (settings.mode, settings.flush) = (Mode::Group, Flush::Sync);
        let is_own = |peer: &&Peer| if own.is_empty() { host::has(&peer.address) } else { peer.name == own };
        match peers.iter().filter(is_own).collect::<Vec<_>>()[..] {
            [own] => self.group = Some((own.clone(), peers.clone())),
            _ => keys
                .contradiction("enableDLegerCommitLog", "dLegerSelfId (--node) must name one of dLegerPeers (--peers)"),
        }
    }
}
