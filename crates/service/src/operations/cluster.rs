//! A joined cluster as a whole: how it is, which nodes it has, and backing it up.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ogive_broker::Shard;
use ogive_model::cluster::ClusterStatus;
use ogive_model::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, mpsc};
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::{Call, Operation};

const PIECE_BYTES: usize = 1 << 20;
/// A reader gets an empty piece after this long, well before it gives its request up.
const PIECE_TIMEOUT: Duration = Duration::from_secs(1);
/// A backup of which nothing is read for between one and two of these is given up.
const READER_TIMEOUT: Duration = Duration::from_secs(60);

fn joined(call: &Call) -> Result<&Arc<Cluster>> {
    call.service().cluster().ok_or_else(|| ErrorKind::Disabled.because("this broker was not started with --join"))
}

/// Gives the nodes and the shards, as this node sees them.
#[derive(Debug, Clone, Copy)]
pub struct GetClusterStatus;

impl Operation for GetClusterStatus {
    type Reply = ClusterStatus;

    async fn run(self, call: &Call) -> Result<ClusterStatus> {
        joined(call)?.steady_status().await
    }
}

/// Has a node give up all that it holds, or ends that. It does not wait for the moves.
#[derive(Debug, Clone)]
pub struct DrainNode {
    /// The node's name.
    pub node: String,
    /// False ends the drain.
    pub is_draining: bool,
}

impl Operation for DrainNode {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        joined(call)?.drain(self.node, self.is_draining).await
    }

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }
}

/// Takes a node out of the cluster, unless it holds a needed copy.
#[derive(Debug, Clone)]
pub struct RemoveNode {
    /// The node's name.
    pub node: String,
}

impl Operation for RemoveNode {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        joined(call)?.remove(self.node).await
    }

    fn shards_concerned((): &()) -> Option<&[String]> {
        Some(&[])
    }
}

/// Gives the next piece of a backup. A shard makes one at a time, so beginning another ends the last.
#[derive(Debug, Clone, Copy)]
pub struct ReadBackup {
    /// The backup. Without one, a new one is begun.
    pub backup: Option<u64>,
    /// That is to be of the cluster's catalog, and not of the shard.
    pub of_catalog: bool,
}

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
    fn begin(self: &Arc<Self>, shard: Arc<Shard>) -> u64 {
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

    async fn read(&self, id: u64) -> Result<BackupPiece> {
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

impl Operation for ReadBackup {
    type Reply = BackupPiece;

    async fn run(self, call: &Call) -> Result<BackupPiece> {
        let slot = &call.service().backup;
        let id = match self.backup {
            Some(id) => id,
            None if self.of_catalog => slot.begin(joined(call)?.catalog_shard().clone()),
            None => slot.begin(call.shard().clone()),
        };
        slot.read(id).await
    }
}
