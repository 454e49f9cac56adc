//! The settings of a store.

use std::path::PathBuf;

/// Where the store lives and how it grows.
#[derive(Debug, Clone)]
pub struct Options {
    /// Holds everything but, perhaps, the log.
    pub folder: PathBuf,
    /// Holds the log's segments.
    pub log_folder: PathBuf,
    /// The size to which a segment is allocated. A small disk gets smaller segments.
    pub segment_bytes: u64,
    /// A majority of nodes decides what is committed. So opening commits only what the checkpoint covers, and segments
    /// stay until [`Reclaimer::release_before`](crate::Reclaimer::release_before) lets them go.
    pub replicated: bool,
    /// With `replicated`: the log may have begun without automatic failover, as that of a shard which a cluster adopts.
    pub may_have_begun_alone: bool,
}

impl Options {
    /// Everything under `folder`, in segments of 128 MiB.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        let log_folder = folder.join("commitlog");
        Self { folder, log_folder, segment_bytes: 128 << 20, replicated: false, may_have_begun_alone: false }
    }
}
