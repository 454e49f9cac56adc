//! The files of a store: their names, their space, and reading a segment whether it is whole or thinned.

mod allocate;
mod files;
mod frames;
pub(crate) mod pages;
mod read;
mod side_files;
mod suspects;
mod thinned;
mod thinned_writer;

pub(crate) use self::allocate::{Allocator, OpenSegment};
pub(crate) use self::files::{FileName, Files};
pub(crate) use self::frames::FrameReader;
pub(crate) use self::read::{SegmentFile, damaged_record, verify};
pub use self::side_files::SideFiles;
pub(crate) use self::thinned::{KeptRun, ThinnedFile, ThinnedHeader};
pub(crate) use self::thinned_writer::ThinnedWriter;
