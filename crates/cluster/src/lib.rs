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
//! | `mesh` | how the nodes of a joined cluster reach each other, and know who is alive and who leads |
//! | `raft` | replication with automatic failover |
//! | `placement` | where a joined cluster's shards should be, as a pure function |

mod forward;
mod identity;
mod master_slave;
mod mesh;
mod name_server;
pub mod placement;
mod raft;
mod registration;
mod replication;
mod route;
mod route_book;

pub use ogive_store::Replica;

pub use self::forward::{ForwardError, ForwardedRequests, Forwarder, Relay, RequestDeadlines, Timekeeper, WaitsFor};
pub use self::identity::{Advertised, Identity, MASTER_ID, NamedNode, RouteRole, is_member_of_node, member_of_node};
pub use self::master_slave::{Lag, Master, MasterSettings, Slave, SlaveStatus};
pub use self::mesh::{CallFailure, Exclusion, Leader, Mesh, NodeCalls, NodeReport, Presence, ReplicaReport, ShardLink};
pub use self::name_server::{Configuration, NameServer, NameServerSession, NameServerSettings};
pub use self::raft::{
    MAX_SILENCE, Member, Members, MembershipError, Raft, RaftParts, RaftSettings, ReplicaProgress, Unfit, WritePermit,
    begin_alone, forget_vote, found_offline, logged_members, restore_offline,
};
pub use self::registration::{AddressServer, Registrar, RegistrationFailure, Topics};
pub use self::replication::{Directory, Failure, Located, ReplicationSettings, Replicator, WhiteList};
pub use self::route::{ShardNodes, ShardQueues};
pub use self::route_book::{RouteBook, RouteSource};
