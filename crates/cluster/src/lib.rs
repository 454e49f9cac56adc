//! What makes a cluster of nodes: name servers and registration with them, in Apache RocketMQ's protocol, and the
//! replication of a shard, in Ogive's own.
//!
//! Replication moves the frames of a [`Replica`]'s log, and knows nothing of what they mean. Each folder imports only
//! those that stand before it in this table.
//!
//! | folder | job |
//! |---|---|
//! | `name_server` | telling clients where topics are |
//! | `registration` | telling name servers of a shard, and asking them about others |
//! | `replication` | what both modes of replication share: calls between nodes, copying files, patching damage |
//! | `master_slave` | replication from a fixed master |
//! | `forward` | passing clients' requests on to the leader |
//! | `raft` | replication with automatic failover |

mod forward;
mod identity;
mod master_slave;
mod name_server;
mod raft;
mod registration;
mod replication;
mod route;
mod route_book;

pub use ogive_store::Replica;

pub use self::forward::{ForwardError, ForwardedRequests, Relay, RequestDeadlines, WaitsFor};
pub use self::identity::{Advertised, Identity, MASTER_ID, RouteRole};
pub use self::master_slave::{Lag, Master, MasterSettings, Slave, SlaveStatus};
pub use self::name_server::{Configuration, NameServer, NameServerSession, NameServerSettings};
pub use self::raft::{
    MAX_SILENCE, Member, Members, MembershipError, NamedNode, Raft, RaftSettings, ReplicaProgress, Unfit, WritePermit,
    forget_vote, found_offline, restore_offline,
};
pub use self::registration::{AddressServer, Registrar, RegistrationFailure, Topics};
pub use self::replication::{Failure, ReplicationSettings, Replicator, WhiteList};
pub use self::route::{ShardNodes, ShardQueues};
pub use self::route_book::{RouteBook, RouteSource};
