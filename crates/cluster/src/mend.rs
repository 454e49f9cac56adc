//! A node whose log is damaged takes those frames from another.

use std::io;

use bytes::Bytes;

use crate::Node;
use crate::link::{Link, Request};
use crate::node::PATIENCE;

impl Node {
    /// Mends what the nodes at `addresses` can. The rest stays for the next call.
    pub(crate) async fn mend(&self, addresses: &[String]) {
        let mut has_mended = true;
        while std::mem::take(&mut has_mended) {
            for position in self.blocking(|replica| replica.store().damage()).await.unwrap_or_default() {
                for address in addresses {
                    let Err(error) = self.mend_from(address, position).await else {
                        has_mended = true;
                        break;
                    };
                    self.complain(format!("{address} cannot mend this node's log at position {position}: {error}"));
                }
            }
        }
    }

    async fn mend_from(&self, address: &str, position: u64) -> io::Result<()> {
        let frames: Bytes = self.link(address).call(&Request::SpareFrames { position }, PATIENCE).await?;
        self.blocking(move |replica| replica.store().mend(position, &frames)).await
    }

    /// Mends the log of a node that cannot call this one: a slave's master.
    pub(crate) async fn mend_other(&self, link: &mut Link) -> io::Result<()> {
        for position in link.call::<Vec<u64>>(&Request::Damage, PATIENCE).await? {
            if let Ok(frames) = self.blocking(move |replica| replica.store().spare_frames(position)).await {
                link.call::<()>(&Request::Mend { position, frames }, PATIENCE).await?;
            }
        }
        Ok(())
    }
}
