//! Translates clients' requests into calls on a [`Broker`], and its results into replies. It holds no rule.

mod remoting;

use std::sync::Arc;

use ogive_broker::Broker;
use ogive_cluster::Advertised;

/// What every connection to a broker shares.
pub struct Gateway {
    /// The broker.
    pub broker: Arc<Broker>,
    /// Where clients reach it.
    pub address: Advertised,
    /// What `getBrokerConfig` shows: a `key=value` on each line.
    pub shown_config: String,
}
