//! Where a consumer keeps its offsets: at the brokers, in a file, or nowhere.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_protocol::body::Offsets;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::json;
use parking_lot::Mutex;

use super::builder::Sharing;
use super::member::Member;
use crate::error::absent_on;
use crate::links::request;
use crate::{Error, Queue, Result};

pub(super) enum OffsetStore {
    Brokers,
    File(Arc<File>),
    Nowhere,
}

pub(super) struct File {
    path: PathBuf,
    offsets: Mutex<Offsets>,
    /// What is on the disk. It is locked while the file is written.
    saved: Mutex<Offsets>,
}

impl OffsetStore {
    pub async fn open(sharing: &Sharing) -> Result<Self> {
        match sharing {
            Sharing::Clustering | Sharing::Assigned => Ok(Self::Brokers),
            Sharing::Alone => Ok(Self::Nowhere),
            Sharing::Broadcasting(path) => {
                let own = path.clone();
                on_disk(path, move || File::open(own)).await.map(|file| Self::File(Arc::new(file)))
            }
        }
    }

    pub async fn load(&self, member: &Member, queue: &Queue) -> Result<Option<u64>> {
        let offset = match self {
            Self::Nowhere => None,
            Self::File(file) => file.offsets.lock().offset_table.0.get(queue).copied(),
            Self::Brokers => {
                let mut question = request(code::GROUP_OFFSET).field("consumerGroup", &member.settings.group);
                if member.settings.start.is_some() {
                    question = question.field("setZeroIfNotFound", false);
                }
                let answer =
                    absent_on(&[reply::NOT_FOUND], member.routes().call_replica(&member.links, queue, question).await)?;
                answer.map(|answer| answer.header.fields.required("offset")).transpose()?
            }
        };
        Ok(offset.and_then(|offset| offset.try_into().ok()))
    }

    /// A file takes it at the next [`OffsetStore::flush`].
    pub async fn store(&self, member: &Member, queue: &Queue, offset: u64) -> Result<()> {
        match self {
            Self::Nowhere => {}
            Self::File(file) => drop(file.offsets.lock().offset_table.0.insert(queue.clone(), offset as i64)),
            Self::Brokers => {
                let commit = request(code::COMMIT_OFFSET).field("consumerGroup", &member.settings.group);
                member.routes().call_replica(&member.links, queue, commit.field("commitOffset", offset)).await?;
            }
        }
        Ok(())
    }

    pub async fn flush(&self) -> Result<()> {
        let Self::File(file) = self else { return Ok(()) };
        let own = file.clone();
        on_disk(&file.path, move || own.save()).await
    }
}

impl File {
    fn open(path: PathBuf) -> io::Result<Self> {
        let offsets = match std::fs::read(&path) {
            Ok(text) => json::from_slice(&text).map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // A place that cannot be written fails the start, and not some later commit.
                path.parent().map(std::fs::create_dir_all).transpose()?;
                replace(&path, &Offsets::default()).map(|()| Offsets::default())?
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
    let draft = path.with_added_extension("tmp");
    let mut file = std::fs::File::create(&draft)?;
    file.write_all(&json::to_vec(offsets))?;
    file.sync_data()?;
    std::fs::rename(draft, path)
}

async fn on_disk<T: Send + 'static>(path: &Path, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(cause.into()));
    result.map_err(|cause| Error::local(format!("cannot keep offsets in {}", path.display()), cause))
}
