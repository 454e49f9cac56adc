//! A cluster whose nodes have joined each other: what its catalog says of them, and what they say of themselves.
//!
//! The catalog holds these types as JSON, and nodes send them to each other as JSON. So they can gain fields, and a
//! cluster can be upgraded node by node.

mod findings;
mod map;
mod spread;
mod status;

pub use self::map::{
    Adoption, CATALOG, ClusterMap, FormerMember, FormerPort, Move, MoveReason, NodeEntry, NodeId, Placement,
    ShardEntry, ShardNumber,
};
pub use self::spread::{DEFAULT_WIDTH, TopicPlace};
pub use self::status::{ClusterStatus, NodeStatus, ShardStatus};
