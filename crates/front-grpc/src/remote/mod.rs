//! Requests as they travel to another node: in Remoting, which the nodes of every release understand.
//!
//! They go over a [`RemoteNode`], or the service forwards them to its shard's leader.

mod frames;
mod incoming;
mod node;
mod sends;
#[cfg(test)]
mod tests;

pub(crate) use self::frames::{Frames, describe_subscription};
pub(crate) use self::node::RemoteNode;
