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

/// A node copies for about this long before it tells a leader that it is still at it.
pub(crate) const ROUND: Duration = Duration::from_secs(5);

/// A copy that is under way. Its list stays as it is, or a busy source's would grow faster than it is copied.
pub(crate) struct Transfer {
    pub link: Link,
    pub manifest: Manifest,
    /// How many of the parts are whole.
    done: usize,
    /// When the limit on its speed allows the next piece.
    next_at: Instant,
}

impl Node {
    /// Lists the files of the node at `source`, and deletes the copies of any others.
    pub(crate) async fn begin_copy(&self, source: &str) -> io::Result<Transfer> {
        let mut link = self.link(source);
        let manifest: Manifest = link.call(&Request::Manifest, PATIENCE).await?;
        let bytes = manifest.parts.iter().map(|part| part.size).fold(0, u64::saturating_add);
        self.complain(format!(
            "copying {bytes} bytes from {source}, which no longer has the frames that this node lacks"
        ));
        self.may_have_copies.store(true, Relaxed);
        let manifest = self.blocking(move |replica| replica.store().drop_copies(&manifest.parts).map(|()| manifest));
        Ok(Transfer { link, manifest: manifest.await?, done: 0, next_at: Instant::now() })
    }

    /// Copies for one [`ROUND`], beside the log. Returns whether all is there.
    pub(crate) async fn copy(&self, transfer: &mut Transfer) -> io::Result<bool> {
        let (Transfer { link, manifest, done, next_at }, end) = (transfer, Instant::now() + ROUND);
        while let Some(&part) = manifest.parts.get(*done) {
            let mut offset = self.blocking(move |replica| replica.store().received(part)).await?;
            while offset < part.size {
                sleep_until(end.min(*next_at)).await;
                let began = Instant::now();
                if began >= end {
                    return Ok(false);
                }
                let bytes: Bytes = link.call(&Request::Read { part, offset }, PATIENCE).await?;
                let size = bytes.len() as u64;
                let received = self.aside(move |replica| replica.store().receive(part, offset, &bytes)).await?;
                if let Err(Error::Damaged { .. }) = received {
                    // Only then does the source know what to mend.
                    link.call::<()>(&Request::Check(part), PATIENCE).await?;
                }
                received.map_err(io::Error::other)?;
                offset += size;
                *next_at = began + Duration::from_secs_f64(size as f64 / self.copy_bytes_a_second as f64);
            }
            *done += 1;
            if Instant::now() >= end {
                break;
            }
        }
        Ok(*done == manifest.parts.len())
    }

    /// For a node whose log has gone on without them.
    pub(crate) async fn drop_copies(&self) {
        if self.may_have_copies.load(Relaxed) && self.blocking(|replica| replica.store().drop_copies(&[])).await.is_ok()
        {
            self.may_have_copies.store(false, Relaxed);
        }
    }
}
