//! The shape of a cluster.

use fastrand::Rng;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    Sync,
    Async,
}

/// How one shard is replicated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replication {
    Alone(Flush),
    /// With one slave, and with asynchronous flush.
    AsyncMaster,
    /// A send waits for so many of the slaves.
    SyncMaster {
        slaves: usize,
        awaited: usize,
    },
    /// The machines beyond the founders are spare ones, which an operator may add.
    Failover {
        founders: usize,
        machines: usize,
    },
    /// Its copies lie wherever a joined cluster places them.
    Placed,
}

/// The machines of a cluster whose nodes are started with `--join`.
#[derive(Debug, Clone, Copy)]
pub struct Joined {
    pub founders: usize,
    /// Those beyond the founders join later.
    pub machines: usize,
    /// The machines are dealt out to so many zones.
    pub zones: usize,
    /// Disks fail too, and one is replaced at once.
    pub has_bad_disks: bool,
}

impl Replication {
    pub fn machines(self) -> usize {
        match self {
            Self::Alone(_) => 1,
            Self::AsyncMaster => 2,
            Self::SyncMaster { slaves, .. } => 1 + slaves,
            Self::Failover { machines, .. } => machines,
            Self::Placed => 0,
        }
    }

    pub fn elects(self) -> bool {
        matches!(self, Self::Failover { .. } | Self::Placed)
    }

    pub fn flush(self) -> Flush {
        match self {
            Self::Alone(flush) => flush,
            Self::AsyncMaster => Flush::Async,
            Self::SyncMaster { .. } | Self::Failover { .. } | Self::Placed => Flush::Sync,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Plan {
    /// Those that the workloads use. A joined cluster makes more as it grows.
    pub shards: Vec<Replication>,
    pub joined: Option<Joined>,
    /// Without any, the only node is its own.
    pub name_servers: usize,
    pub segment_bytes: u64,
    /// The faults may take writes that were acknowledged, as far as the manual allows: the power is cut under
    /// asynchronous flush, or a slave is promoted. Only the model of plain messages can follow that.
    pub loses_writes: bool,
}

impl Plan {
    /// The first so many seeds have every way of replicating.
    pub const VARIED_SEEDS: u64 = 8;

    pub fn new(shard: Replication) -> Self {
        Self { shards: vec![shard], joined: None, name_servers: 1, segment_bytes: 4 << 10, loses_writes: false }
    }

    pub fn of_joined(joined: Joined) -> Self {
        let shards = vec![Replication::Placed; joined.founders];
        Self { shards, joined: Some(joined), name_servers: 0, segment_bytes: 16 << 10, loses_writes: false }
    }

    /// Even seeds have three zones. Of four seeds, the second begins with a single node, and the last two have bad disks.
    pub fn joined_of_seed(seed: u64, rng: &mut Rng) -> Self {
        let founders = if seed % 4 == 1 { 1 } else { 3 };
        let zones = if seed.is_multiple_of(2) { 3 } else { 1 };
        let joined = Joined { founders, machines: 7, zones, has_bad_disks: seed % 4 >= 2 };
        Self { segment_bytes: 8 << 10 << rng.u8(..3), ..Self::of_joined(joined) }
    }

    /// Consensus takes several times as long to simulate as the other ways of replicating.
    pub fn is_costly(&self) -> bool {
        self.shards.iter().any(|shard| shard.elects())
    }

    pub fn of_seed(seed: u64, rng: &mut Rng) -> Self {
        let slaves = rng.usize(1..=2);
        let sync_master = Self::new(Replication::SyncMaster { slaves, awaited: rng.usize(1..=slaves) });
        let alone = |flush| Self { name_servers: 0, ..Self::new(Replication::Alone(flush)) };
        let failover = |founders, machines| Self::new(Replication::Failover { founders, machines });
        let two_shards = vec![Replication::AsyncMaster, Replication::Alone(Flush::Sync)];
        let shape = match seed % 12 {
            1 => alone(Flush::Sync),
            2 => failover(3, 5),
            3 => sync_master,
            4 => Self { shards: two_shards, name_servers: 2, ..sync_master },
            5 => alone(Flush::Async),
            7 => Self { loses_writes: true, ..alone(Flush::Async) },
            6 => Self { loses_writes: true, ..sync_master },
            11 => failover(5, 5),
            _ => failover(3, 3),
        };
        Self { segment_bytes: 8 << 10 << rng.u8(..3), ..shape }
    }
}
