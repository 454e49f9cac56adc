//! The page of a joined node: its own figures once, and those of each of its replicas under the shard's name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Result;
use ogive_node::Settings;
use ogive_remoting::Server;
use ogive_service::cluster::Cluster;
use ogive_service::meter::Exchange;
use ogive_service::operations::{GetMetrics, Histogram, Metrics};
use ogive_service::{Caller, Service, Session};
use tokio::time::{Instant, timeout_at};

use super::join::JoinedPages;
use super::node::{NodeFigures, common_labels, write_latencies};
use super::page::{self, Figures, Page, Written};
use super::{get_metrics, write_completeness, write_shard};

/// A scraper may name any timeout.
const MAX_PATIENCE: Duration = Duration::from_secs(600);

struct ReplicaScrape {
    metrics: Metrics,
    settings: Arc<Settings>,
    latencies: BTreeMap<Exchange, Histogram<9>>,
}

impl Figures for ReplicaScrape {
    fn write(&self, page: &mut Page<'_, '_>) -> Written {
        write_shard(page, &self.metrics, &self.settings)?;
        write_latencies(page, &self.latencies)
    }
}

struct NodeScrape {
    node: NodeFigures,
    is_complete: bool,
}

impl Figures for NodeScrape {
    fn write(&self, page: &mut Page<'_, '_>) -> Written {
        self.node.write(page)?;
        write_completeness(page, self.is_complete)
    }
}

/// A replica's page, and whether that is complete.
async fn scrape_replica(session: &Session, caller: &Caller) -> Result<(String, bool)> {
    let service = session.service();
    let metrics = get_metrics(session, caller).await?;
    let is_complete = metrics.log.is_some();
    let settings = Arc::clone(&service.node().settings());
    let labels = common_labels("broker", &settings, service.shard_name());
    let scrape = ReplicaScrape { metrics, settings, latencies: service.meter().latencies() };
    let page = service.node().threads().run_blocking(move || page::render(&labels, Arc::new(scrape))).await?;
    Ok((page, is_complete))
}

/// `service` is the catalog's, and `open` gives a session with a replica. Those that take beyond `patience` are left out.
pub async fn scrape(
    service: &Service,
    cluster: &Cluster,
    open: impl Fn(Arc<Service>) -> Session,
    caller: &Caller,
    server: &Server,
    patience: Duration,
) -> Result<String> {
    service.access().authorize(caller, &GetMetrics)?;
    let deadline = Instant::now() + patience.min(MAX_PATIENCE);
    let mut pages = Vec::new();
    let mut is_complete = true;
    // A node has one turn to scrape, which a replica's figures keep until they are written.
    for replica in cluster.local_shards() {
        if let Ok(Ok((page, is_whole))) = timeout_at(deadline, scrape_replica(&open(replica), caller)).await {
            pages.push(page);
            is_complete &= is_whole;
        } else {
            is_complete = false;
        }
    }

    let node = NodeFigures::read(service, server);
    let labels = common_labels("node", &node.settings, &cluster.mesh().name().unwrap_or_else(|| service.advertised()));
    pages.push(page::render(&labels, Arc::new(NodeScrape { node, is_complete })));
    let join = move || {
        let mut joined = JoinedPages::default();
        for page in pages {
            joined.add(&page);
        }
        joined.into_page()
    };
    // A scrape that has run out of time does not wait for a thread, since all may be taken.
    if is_complete { service.node().threads().run_blocking(join).await } else { Ok(join()) }
}
