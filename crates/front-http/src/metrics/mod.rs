//! `/metrics`, under Apache RocketMQ's names and labels. The names that begin with `ogive_` are not Apache's.

mod groups;
mod join;
pub mod joined;
mod node;
mod page;
mod shard;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Result;
use ogive_node::Settings;
use ogive_remoting::Server;
use ogive_service::operations::{GetMetrics, Metrics};
use ogive_service::{Answer, Caller, Session};
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::time::timeout;

use self::node::NodeFigures;
use self::page::{Figures, Page, Written};

/// All that one page shows.
struct Scrape {
    node: NodeFigures,
    /// Nothing if the shard's figures have not come in time.
    shard: Option<Metrics>,
}

impl Figures for Scrape {
    fn write(&self, page: &mut Page<'_, '_>) -> Written {
        if let Some(metrics) = &self.shard {
            write_shard(page, metrics, &self.node.settings)?;
        }
        self.node.write(page)?;
        write_completeness(page, self.shard.as_ref().is_some_and(|metrics| metrics.log.is_some()))
    }
}

fn write_shard(page: &mut Page<'_, '_>, metrics: &Metrics, settings: &Settings) -> Written {
    topics::write(page, metrics)?;
    groups::write(page, metrics)?;
    shard::write(page, metrics, settings)
}

fn write_completeness(page: &mut Page<'_, '_>, is_complete: bool) -> Written {
    let help = "0 if the broker's own figures are missing from this scrape, in part or in whole.";
    page.gauge("ogive_scrape_complete", help, u32::from(is_complete))
}

/// Whatever state the shard is in, this gives a page within `patience`, which may then say that it is not complete.
pub async fn scrape(session: &Session, caller: &Caller, server: &Server, patience: Duration) -> Result<String> {
    let service = session.service();
    let render = |shard| {
        let scrape = Scrape { node: NodeFigures::read(service, server), shard };
        let common_labels = node::common_labels("broker", &scrape.node.settings, service.shard_name());
        move || page::render(&common_labels, Arc::new(scrape))
    };
    let complete_page = async {
        let metrics = get_metrics(session, caller).await?;
        // With many topics the page has tens of megabytes. The figures keep the scrape's turn until it is made.
        service.node().threads().run_blocking(render(Some(metrics))).await
    };
    match timeout(patience, complete_page).await {
        Ok(page) => page,
        Err(_) => Ok(render(None)()),
    }
}

async fn get_metrics(session: &Session, caller: &Caller) -> Result<Metrics> {
    const NEVER_FORWARDED: &str = "each node gives its own metrics";
    match session.call(caller, GetMetrics, || unreachable!("{NEVER_FORWARDED}")).await? {
        Answer::Done(metrics) => Ok(metrics),
        Answer::Forwarded(_) => unreachable!("{NEVER_FORWARDED}"),
    }
}
