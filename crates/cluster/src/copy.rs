//! A node that needs frames which another no longer has copies that one's checkpoint and sealed files instead.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ogive_store::{Error, Manifest};
use tokio::time::{Instant, sleep_until};

use crate::Node;
use crate::link::{Link, Request};
use crate::node::PATIENCE;

impl Node {
    /// Copies what is still missing of the files in `manifest`, beside the log. It can be dropped and run again.
    pub(crate) async fn copy(&self, link: &mut Link, manifest: &Manifest) -> io::Result<()> {
        for &part in &manifest.parts {
            let mut offset = self.blocking(move |replica| replica.store().received(part)).await?;
            while offset < part.size {
                let began = Instant::now();
                let bytes: Bytes = link.call(&Request::Read { part, offset }, PATIENCE).await?;
                let size = bytes.len() as u64;
                let received = self.aside(move |replica| replica.store().receive(part, offset, &bytes)).await?;
                if let Err(Error::Damaged { .. }) = received {
                    // Only then does the source know what to mend.
                    link.call::<()>(&Request::Check(part), PATIENCE).await?;
                }
                received.map_err(io::Error::other)?;
                offset += size;
                sleep_until(began + Duration::from_secs_f64(size as f64 / self.copy_bytes_a_second as f64)).await;
            }
        }
        Ok(())
    }

    pub(crate) async fn manifest(&self, link: &mut Link) -> io::Result<Manifest> {
        let manifest: Manifest = link.call(&Request::Manifest, PATIENCE).await?;
        let bytes: u64 = manifest.parts.iter().map(|part| part.size).sum();
        let source = &link.address;
        self.complain(format!(
            "copying {bytes} bytes from {source}, which no longer has the frames that this node lacks"
        ));
        self.may_have_copies.store(true, Relaxed);
        self.blocking(move |replica| replica.store().drop_copies(&manifest.parts).map(|()| manifest)).await
    }

    /// For a node whose log has gone on without them.
    pub(crate) async fn drop_copies(&self) {
        if self.may_have_copies.load(Relaxed) && self.blocking(|replica| replica.store().drop_copies(&[])).await.is_ok()
        {
            self.may_have_copies.store(false, Relaxed);
        }
    }
}
