//! Where a consumer keeps its offsets: at the brokers, in a file, or nowhere.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_model::Offset;
use ogive_protocol::body::Offsets;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::json;
use parking_lot::Mutex;

use super::builder::Mode;
use super::member::Member;
use crate::error::absent_on;
use crate::routing::request;
use crate::{Error, Queue, Result};

pub(super) enum OffsetStore {
    Brokers,
    File(Arc<OffsetFile>),
    Nowhere,
}

pub(super) struct OffsetFile {
    path: PathBuf,
    offsets: Mutex<Offsets>,
    /// What is on the disk. It is locked while the file is written.
    saved: Mutex<Offsets>,
}

impl OffsetStore {
    pub async fn open(mode: &Mode) -> Result<Self> {
        match mode {
            Mode::Clustering | Mode::Assigned => Ok(Self::Brokers),
            Mode::Reader => Ok(Self::Nowhere),
            Mode::Broadcasting(path) => {
                let owned_path = path.clone();
                let file = on_disk(path, move || OffsetFile::open(owned_path)).await?;
                Ok(Self::File(Arc::new(file)))
            }
        }
    }

    pub async fn load(&self, member: &Member, queue: &Queue) -> Result<Option<Offset>> {
        let stored = match self {
            Self::Nowhere => None,
            Self::File(file) => file.offsets.lock().offset_table.0.get(queue).copied(),
            Self::Brokers => ask_broker(member, queue).await?,
        };
        match stored {
            // Java writes a negative offset where there is none.
            Some(offset @ 0..) => Ok(Some(Offset(offset as u64))),
            _ => Ok(None),
        }
    }

    /// A file takes it at the next [`OffsetStore::flush`].
    pub async fn store(&self, member: &Member, queue: &Queue, offset: Offset) -> Result<()> {
        match self {
            Self::Nowhere => {}
            Self::File(file) => {
                file.offsets.lock().offset_table.0.insert(queue.clone(), offset.0 as i64);
            }
            Self::Brokers => {
                let commit = request(code::COMMIT_OFFSET)
                    .field("consumerGroup", &member.settings.group)
                    .field("commitOffset", offset);
                member.routes().call_replica(&member.connections, queue, commit).await?;
            }
        }
        Ok(())
    }

    pub async fn flush(&self) -> Result<()> {
        let Self::File(file) = self else { return Ok(()) };
        let owned_file = file.clone();
        on_disk(&file.path, move || owned_file.save()).await
    }
}

async fn ask_broker(member: &Member, queue: &Queue) -> Result<Option<i64>> {
    let mut question = request(code::GROUP_OFFSET).field("consumerGroup", &member.settings.group);
    if member.settings.start.is_some() {
        question = question.field("setZeroIfNotFound", false);
    }
    let reply = member.routes().call_replica(&member.connections, queue, question).await;
    let Some(reply) = absent_on(&[reply::NOT_FOUND], reply)? else { return Ok(None) };
    Ok(Some(reply.header.fields.required("offset")?))
}

impl OffsetFile {
    fn open(path: PathBuf) -> io::Result<Self> {
        let offsets = match std::fs::read(&path) {
            Ok(text) => json::from_slice(&text).map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // A place that cannot be written fails the start, and not some later commit.
                if let Some(folder) = path.parent() {
                    std::fs::create_dir_all(folder)?;
                }
                let none = Offsets::default();
                replace(&path, &none)?;
                none
            }
            Err(error) => return Err(error),
        };
        Ok(Self { path, saved: Mutex::new(offsets.clone()), offsets: Mutex::new(offsets) })
    }

    fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let offsets = self.offsets.lock().clone();
        if *saved != offsets {
            replace(&self.path, &offsets)?;
            *saved = offsets;
        }
        Ok(())
    }
}

/// A crash leaves the old file or the new one.
fn replace(path: &Path, offsets: &Offsets) -> io::Result<()> {
    let temporary = path.with_added_extension("tmp");
    let mut file = std::fs::File::create(&temporary)?;
    file.write_all(&json::to_vec(offsets))?;
    file.sync_data()?;
    std::fs::rename(temporary, path)
}

async fn on_disk<T: Send + 'static>(path: &Path, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(cause.into()));
    result.map_err(|cause| Error::local(format!("cannot keep offsets in {}", path.display()), cause))
}
