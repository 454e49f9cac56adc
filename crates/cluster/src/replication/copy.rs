//! A replica that needs frames which another no longer has copies that one's checkpoint and sealed files instead.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ogive_store::{Error, Manifest, SealedFile};
use tokio::time::{Instant, sleep_until};

use super::{DISK_CALL_TIMEOUT, NodeClient, Replicator, Request, warn_rarely};

/// A node copies for about this long before it tells a leader that it is still at it.
pub(crate) const COPY_ROUND: Duration = Duration::from_secs(5);

/// A copy that is under way. Its list stays as it is, or a busy source's would grow faster than it is copied.
pub(crate) struct FileCopy {
    source: NodeClient,
    pub manifest: Manifest,
    /// How many of the files are whole.
    whole_files: usize,
    /// When the limit on its speed allows the next chunk.
    next_chunk_at: Instant,
}

impl FileCopy {
    pub fn is_from(&self, address: &str) -> bool {
        self.source.address() == address
    }
}

impl Replicator {
    /// Lists the files of the node at `address`, and deletes the copies of any others.
    pub(crate) async fn begin_copy(&self, address: &str) -> io::Result<FileCopy> {
        let mut source = self.client(address);
        let manifest: Manifest = source.call(&Request::Manifest, DISK_CALL_TIMEOUT).await?;
        warn_rarely!(
            self,
            "copying the files of another node, which no longer has the frames that this node lacks",
            source = address,
            bytes = manifest.files.iter().map(|file| file.size).fold(0, u64::saturating_add),
        );

        self.may_have_copies.store(true, Relaxed);
        let wanted = manifest.files.clone();
        self.with_store(move |store| store.transfer().remove_copies_except(&wanted)).await?;
        Ok(FileCopy { source, manifest, whole_files: 0, next_chunk_at: Instant::now() })
    }

    /// Copies for one [`COPY_ROUND`], beside the log. Returns whether all is there.
    pub(crate) async fn continue_copy(&self, copy: &mut FileCopy) -> io::Result<bool> {
        let round_end = Instant::now() + COPY_ROUND;
        while let Some(&file) = copy.manifest.files.get(copy.whole_files) {
            let mut at = self.run_blocking(move |replica| replica.store().transfer().received_bytes(file)).await?;
            while at < file.size {
                sleep_until(round_end.min(copy.next_chunk_at)).await;
                if Instant::now() >= round_end {
                    return Ok(false);
                }
                at += self.copy_chunk(copy, file, at).await?;
            }
            copy.whole_files += 1;
            if Instant::now() >= round_end {
                break;
            }
        }
        Ok(copy.whole_files == copy.manifest.files.len())
    }

    /// Returns the chunk's size. The store refuses one that is empty or does not fit.
    async fn copy_chunk(&self, copy: &mut FileCopy, file: SealedFile, at: u64) -> io::Result<u64> {
        let began = Instant::now();
        let chunk: Bytes = copy.source.call(&Request::ReadChunk { file, at }, DISK_CALL_TIMEOUT).await?;
        let size = chunk.len() as u64;
        let received =
            self.run_blocking(move |replica| replica.store().transfer().receive_chunk(file, at, &chunk)).await?;
        if let Err(Error::Damaged { .. }) = received {
            // Only then does the source know what to patch.
            copy.source.call::<()>(&Request::VerifySource(file), DISK_CALL_TIMEOUT).await?;
        }
        received.map_err(io::Error::other)?;

        copy.next_chunk_at = began + Duration::from_secs_f64(size as f64 / self.settings.copy_bytes_a_second as f64);
        Ok(size)
    }

    /// For a replica whose log has gone on without them. If it fails, the next call tries again.
    pub(crate) async fn remove_copies(&self) {
        if !self.may_have_copies.load(Relaxed) {
            return;
        }
        if self.with_store(|store| store.transfer().remove_copies_except(&[])).await.is_ok() {
            self.may_have_copies.store(false, Relaxed);
        }
    }
}
