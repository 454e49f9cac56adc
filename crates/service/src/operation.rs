//! What an operation is: its rule, and its row in the table.

use ogive_model::Result;

use crate::Call;
use crate::access::{Check, Need};

/// What an operation does.
pub trait Operation: Policy + Send + 'static {
    /// What it gives.
    type Reply: Send + 'static;

    /// Carries it out on this node. Only a [`crate::Session`] can make a [`Call`], so nothing gets here unchecked.
    ///
    /// A write must be queued before the first `await`, so that a connection's writes keep their order.
    fn run(self, call: &Call) -> impl Future<Output = Result<Self::Reply>> + Send;

    /// For one that [waits for messages](Waits::Messages) on a leader: its reply if the leader changes meanwhile. The
    /// client then asks again at once, which serves it better than any error.
    fn without_messages() -> Option<Self::Reply> {
        None
    }

    /// The group, if its result depends on which member of that group the client is. A leader has had the member's
    /// heartbeats on another connection, so a follower names the member when it forwards the operation.
    fn member_of(&self) -> Option<&str> {
        None
    }

    /// For one that [waits for the cluster](Waits::Cluster): the shards that must have it, unless all must.
    fn shards_concerned(_reply: &Self::Reply) -> Option<&[String]> {
        None
    }

    /// Whether it takes leases that are renewed for as long as the client stays connected.
    fn takes_renewed_leases(&self) -> bool {
        false
    }

    /// Whether it is a client's sign of life, which a follower passes on for the sake of such leases.
    fn is_heartbeat(&self) -> bool {
        false
    }
}

/// An operation's row in the table. Only `table.rs` implements it.
pub trait Policy {
    /// The operation's name, for logs.
    const NAME: &'static str;
    /// Where it runs.
    const RUNS: Runs;
    /// What its reply waits for.
    const WAITS: Waits;
    /// What its caller must be allowed, for the API's description.
    const NEEDS: &'static [Need];

    /// Puts each of its needs to `check`.
    fn check(&self, check: &mut Check<'_>) -> Result<()>;
}

/// Which node carries an operation out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// The node that was asked, even one that is no replica of its shard any more.
    AnyNode,
    /// The node that was asked.
    AnyReplica,
    /// The node that was asked, unless the operation finds that it needs the leader after all.
    HereOrLeader,
    /// The leader, which alone has the newest figures. While there is none, the node that was asked.
    LeaderIfAny,
    /// The leader. A follower forwards it, and a slave refuses it.
    Leader,
    /// The leader of the log that holds the definitions: in a joined cluster the catalog, and otherwise the shard.
    Catalog,
    /// The same, and a slave also passes it on to its master. Apache's nodes each keep their own users and topics, so
    /// Apache's tools send these changes to the slaves too, in any order, and stop at the first refusal.
    CatalogOrMaster,
}

/// What must happen before the client gets an operation's reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    /// Nothing.
    Nothing,
    /// It may be held until messages come. Its caller's access is checked again afterwards.
    Messages,
    /// What it has read is committed, and this node is known to have led since.
    Confirmation,
    /// What it has written is committed. The shard gives the result of a write no earlier.
    Commit,
    /// The commit, and then a synchronous master's slaves.
    Slaves,
    /// The commit, and in a joined cluster each live node and the shards concerned.
    Cluster,
    /// The same, and then the name servers, since programs ask for the route right afterwards.
    Routes,
}
