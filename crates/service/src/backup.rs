//! A backup that a shard makes while it runs, and that a client reads piece by piece.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ogive_broker::Shard;
use ogive_model::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, mpsc};
use tokio::time::{sleep, timeout};

const PIECE_BYTES: usize = 1 << 20;
/// A reader gets an empty piece after this long, well before it gives its request up.
const PIECE_TIMEOUT: Duration = Duration::from_secs(1);
/// A backup of which nothing is read for between one and two of these is given up.
const READER_TIMEOUT: Duration = Duration::from_secs(60);

/// A piece of a backup.
pub struct BackupPiece {
    /// The backup.
    pub backup: u64,
    /// Its next bytes, which may be none.
    pub bytes: Bytes,
    /// Set after its last bytes: what is wrong with each damaged segment in it.
    pub end: Option<Vec<String>>,
}

enum Written {
    Bytes(Bytes),
    End(Result<Vec<String>>),
}

/// The backup that a shard is making.
#[derive(Default)]
pub(crate) struct BackupSlot(Mutex<Option<Backup>>);

struct Backup {
    id: u64,
    pieces: Arc<AsyncMutex<mpsc::Receiver<Written>>>,
    has_been_read: bool,
}

/// Hands what is written to it to the reader, and fails once that has gone.
struct Pipe(mpsc::Sender<Written>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Written::Bytes(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl BackupSlot {
    pub fn begin(self: &Arc<Self>, shard: Arc<Shard>) -> u64 {
        let id = shard.node().random() >> 1;
        let (pipe, pieces) = mpsc::channel(2);
        *self.0.lock() = Some(Backup { id, pieces: Arc::new(AsyncMutex::new(pieces)), has_been_read: true });
        tokio::spawn(self.clone().end_when_forgotten(id));
        shard.node().threads().clone().spawn_blocking(Box::new(move || {
            let outcome = shard.back_up(BufWriter::with_capacity(PIECE_BYTES, Pipe(pipe.clone())));
            // The reader may have gone.
            _ = pipe.blocking_send(Written::End(outcome));
        }));
        id
    }

    async fn end_when_forgotten(self: Arc<Self>, id: u64) {
        loop {
            sleep(READER_TIMEOUT).await;
            let mut slot = self.0.lock();
            let Some(backup) = slot.as_mut().filter(|backup| backup.id == id) else { return };
            if !std::mem::take(&mut backup.has_been_read) {
                *slot = None;
            }
        }
    }

    pub async fn read(&self, id: u64) -> Result<BackupPiece> {
        let gone =
            || ErrorKind::Failed.because("the backup has ended: another node leads, or another backup has begun");
        let pieces = self.0.lock().as_mut().filter(|backup| backup.id == id).map(|backup| {
            backup.has_been_read = true;
            backup.pieces.clone()
        });
        let pieces = pieces.ok_or_else(gone)?;
        let (bytes, end) = match timeout(PIECE_TIMEOUT, async { pieces.lock().await.recv().await }).await {
            Err(_) => (Bytes::new(), None),
            Ok(Some(Written::Bytes(bytes))) => (bytes, None),
            Ok(Some(Written::End(outcome))) => (Bytes::new(), Some(outcome?)),
            Ok(None) => return Err(gone()),
        };
        Ok(BackupPiece { backup: id, bytes, end })
    }
}
