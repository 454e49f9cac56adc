//! What a node runs on. Each part has a real form and can be simulated.

mod host;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use ogive_node::{Clock, OsThreads, SystemClock, Threads};
use ogive_remoting::{Network, OsNetwork};
use ogive_store::{Disk, OsDisk};
use tokio::runtime::Handle;

pub use self::host::{Host, SimulatedHost};

/// All that a running node takes from its surroundings, beside the Tokio runtime on which it is started.
#[derive(Clone)]
pub struct Machine {
    /// It holds the data folder.
    pub disk: Arc<dyn Disk>,
    /// What lies behind that disk.
    pub file_system: FileSystem,
    /// Every socket comes from it.
    pub network: Arc<dyn Network>,
    /// The wall clock and the uptime.
    pub clock: Arc<dyn Clock>,
    /// Where work runs that may wait for the disk.
    pub threads: Arc<dyn Threads>,
    /// The node's random numbers follow from it. Each node and each start needs another.
    pub seed: u64,
}

impl Machine {
    /// The real machine, with the blocking pool of the current Tokio runtime.
    pub fn os() -> Self {
        Self {
            disk: Arc::new(OsDisk),
            file_system: FileSystem::Os,
            network: Arc::new(OsNetwork),
            clock: Arc::new(SystemClock::default()),
            threads: Arc::new(OsThreads::new(Handle::current())),
            seed: RandomState::new().hash_one(()),
        }
    }
}

/// What lies behind a [`Disk`]. It decides the few things that a node needs of a file system and a disk does not offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileSystem {
    /// The operating system's.
    Os,
    /// None. A name server then keeps its values in memory, since its file is Apache's and is not on the [`Disk`].
    Simulated {
        /// A node takes its folder for a copy if this has changed since its last start.
        volume: u64,
    },
}

impl FileSystem {
    /// What tells the file at `path` from every copy of it.
    pub(crate) fn birth(self, path: &Path) -> io::Result<String> {
        if let Self::Simulated { volume } = self {
            return Ok(format!("volume {volume}\n"));
        }
        let metadata = std::fs::metadata(path)?;
        if let Ok(created) = metadata.created()
            && let Ok(created) = created.duration_since(UNIX_EPOCH)
        {
            return Ok(format!("created {}\n", created.as_nanos()));
        }
        // Some file systems number their files anew at each mount, so the number counts only where there is no time.
        Ok(format!("inode {}\n", metadata.ino()))
    }
}
