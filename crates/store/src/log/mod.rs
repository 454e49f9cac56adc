//! The running log: writing, flushing, sealing and reading it, and replaying it after a start.

mod batch;
mod checkpoint;
mod flush;
mod flush_note;
mod health;
mod parts;
mod read;
mod recent;
mod replay;
mod seal;
mod watermarks;
mod writer;

pub use self::batch::{Batch, Placement};
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::flush_note::FlushNote;
pub(crate) use self::parts::{Log, Maintenance};
pub(crate) use self::read::Reader;
pub(crate) use self::replay::load;
pub(crate) use self::seal::surely_flushed;
pub use self::watermarks::Positions;
pub(crate) use self::watermarks::Watermarks;
pub use self::writer::{CopiedFrame, Writer};
