//! Changing a key on every node. Tools name a shard, whose lead may be on any node tomorrow.

use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::cluster::CATALOG;
use ogive_model::{ErrorKind, Result, ensure};

use super::{Cluster, NodeCall};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(2);

impl Cluster {
    /// Has the other nodes take the lines of `key=value` that this one has. It fails unless all do.
    pub(crate) async fn configure_others(&self, lines: &[u8]) -> Result<()> {
        let Some(map) = self.mesh().map() else { return Ok(()) };
        let call = NodeCall::Configure { lines: lines.into() };
        let others = map.nodes.iter().filter(|(_, node)| node.id != self.mesh().id());
        let calls = others.map(async |(name, node)| {
            let error = self.call_node::<()>(node.id, &call, CHANGE_TIMEOUT).await.err()?;
            Some(format!("{name} ({error})"))
        });
        let missed = Vec::from_iter(join_all(calls).await.into_iter().flatten()).join(", ");
        ensure!(missed.is_empty(), Failed, "it is set on the other nodes, but not on {missed}: repeat it later");
        Ok(())
    }

    pub(super) async fn configure(&self, lines: Vec<u8>) -> Result<()> {
        let service = self.local(CATALOG).ok_or_else(|| ErrorKind::Unavailable.because("the node is stopping"))?;
        let change = move || service.parts.configuration.change(&lines);
        self.parts.node.threads().run_blocking(change).await.map_err(|error| ErrorKind::Failed.because(error))?
    }
}
