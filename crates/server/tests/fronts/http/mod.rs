//! The HTTP API, the probes and the metrics, as curl and Prometheus see them.

mod browsing;
mod curl;
mod delivery;
mod history;
mod management;
mod metrics;
mod protection;
mod replicas;
mod same_results;

const SEND: &str = "POST /api/topics/orders/messages";
/// What the group `billing` does in the topic `orders` follows this.
const BILLING: &str = "POST /api/topics/orders/groups/billing";
