//! The API on a node of a joined cluster, where the port belongs to the catalog and the messages lie in the shards.
//!
//! A request goes whole to the leaders of the shards that its route's [`Spread`] names. Each checks access and runs the
//! route's handler as a lone broker does, and their answers are put together here.
//!
//! | file | job |
//! |---|---|
//! | `asking` | which shards a request concerns, and passing it to them |
//! | `answer` | a shard's answer, and saying which shards an answer covers |
//! | `reads`, `changes` | asking one shard or all, and what it means when some fail |
//! | `merge` | making one answer of several |
//! | `send`, `delivery` | picking a shard for a message, receiving from all, and receipts |
//! | `doctor` | the findings of all shards, and those about the cluster |

mod answer;
mod asking;
mod changes;
mod delivery;
mod doctor;
pub mod merge;
mod reads;
mod send;

use std::sync::Arc;

use ogive_model::cluster::CATALOG;
use ogive_model::ensure;
use ogive_service::Caller;
use ogive_service::cluster::Cluster;

pub use self::answer::Coverage;
use self::asking::Asking;
use self::merge::Merge;
use super::{Api, ApiRequest, Reply, Route};

/// The parameter that names one shard.
pub const BROKER: &str = "broker";

/// How a route is carried out in a joined cluster. The shards concerned are those of the topic that it names, or else all.
#[derive(Clone, Copy)]
pub enum Spread {
    /// Once, by the catalog's leader, for the whole cluster.
    Catalog,
    /// By the node that is asked, from what it knows.
    Node,
    /// A read of one shard, whose answer says what it leaves out.
    One,
    /// A read of all shards concerned, whose answer says which were not reached.
    All(Merge),
    /// The same for a list of topics or of groups, to which the catalog adds the names that no shard has given.
    List(Merge),
    /// As `All` for a key, and otherwise as `One`.
    Search,
    /// It names a position, which means something in one shard only.
    Position,
    /// A change on all shards concerned, which fails unless each has made it.
    Change(Merge),
    /// A change to something that any of the shards concerned may hold.
    ChangeWhereFound,
    /// As `Change`, or as `Position` if it names a queue.
    Reset,
    /// As `Change`, and the shards share its limit and its rate.
    Redrive,
    /// To one of the topic's shards.
    Send,
    /// From each of the topic's shards in turn.
    Receive,
    /// To the shard that its receipt names.
    Receipt,
    /// To the shards that its receipts name.
    Receipts,
    /// The findings of all shards, and those about the cluster.
    Doctor,
}

impl Spread {
    /// Whether the route takes [`BROKER`], and its answer has a [`Coverage`].
    pub fn reaches_shards(self) -> bool {
        !matches!(self, Self::Catalog | Self::Node)
    }
}

pub(super) async fn answer(
    api: &Api,
    cluster: &Arc<Cluster>,
    route: &Route,
    caller: Caller,
    mut request: ApiRequest,
) -> Result<Reply, Reply> {
    let named = if route.spread.reaches_shards() { request.parameters.remove(BROKER) } else { None };
    let asking = Asking::new(api, cluster, route, caller, request, named)?;
    match route.spread {
        Spread::Catalog => {
            check_catalog(cluster)?;
            Ok(asking.ask_catalog(asking.request.clone()).await)
        }
        Spread::Node => Ok(asking.ask_catalog(asking.request.clone()).await),
        Spread::One => reads::of_one(&asking).await,
        Spread::All(merge) => reads::of_all(&asking, merge).await,
        Spread::List(merge) => reads::list(&asking, merge).await,
        Spread::Search => reads::search(&asking).await,
        Spread::Position => reads::at_position(&asking).await,
        Spread::Change(merge) => changes::on_all(&asking, merge).await,
        Spread::ChangeWhereFound => changes::where_found(&asking).await,
        Spread::Reset => changes::reset(&asking).await,
        Spread::Redrive => changes::redrive(&asking).await,
        Spread::Send => send::send(&asking).await,
        Spread::Receive => delivery::receive(&asking).await,
        Spread::Receipt => delivery::by_receipts(&asking, false).await,
        Spread::Receipts => delivery::by_receipts(&asking, true).await,
        Spread::Doctor => doctor::diagnose(&asking).await,
    }
}

fn check_catalog(cluster: &Cluster) -> ogive_model::Result<()> {
    ensure!(
        !cluster.gateway(CATALOG).is_down(),
        Unavailable,
        "the cluster's catalog has no leader, so topics and groups cannot be changed"
    );
    Ok(())
}
