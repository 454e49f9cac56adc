//! Writing an index file anew from its segment, when it is missing or damaged.

use std::sync::Arc;

use ogive_model::Position;

use super::{Index, QueueRow, SealedSegment};
use crate::disk::Wait;
use crate::error::Error;
use crate::segment::{Files, FrameReader, SegmentFile};

/// Opens the indexes of the sealed segments at `bases`, and rebuilds those that cannot be opened.
pub(crate) fn open_sealed(files: &Files, bases: &[Position]) -> Result<Vec<Arc<SealedSegment>>, Error> {
    let mut sealed = Vec::with_capacity(bases.len());
    for &base in bases {
        let segment = match SealedSegment::open(files, base) {
            Ok(segment) => Arc::new(segment),
            Err(error) => {
                tracing::warn!(segment = %base, %error, "rebuilding an index");
                rebuild(files, &mut sealed, base)?
            }
        };
        sealed.push(segment);
    }
    Ok(sealed)
}

/// Writes the index of the sealed segment at `base` anew. An index goes on from the one before it, so any that
/// cannot be read at the end of `earlier` are rebuilt too.
pub(super) fn rebuild(
    files: &Files,
    earlier: &mut [Arc<SealedSegment>],
    base: Position,
) -> Result<Arc<SealedSegment>, Error> {
    let mut queues = Vec::new();
    let mut readable = earlier.len();
    for segment in earlier.iter().rev() {
        if let Ok(rows) = segment.reader(files, Wait::Yes).queues() {
            queues = rows;
            break;
        }
        readable -= 1;
    }

    for segment in earlier.iter_mut().skip(readable) {
        *segment = index_segment(files, segment.base(), queues)?;
        queues = segment.reader(files, Wait::Yes).queues()?;
    }
    index_segment(files, base, queues)
}

/// `queues` are those in the index of the segment before.
fn index_segment(files: &Files, base: Position, queues: Vec<QueueRow>) -> Result<Arc<SealedSegment>, Error> {
    let mut index = Index::for_segment(base, queues);
    let contents = match SegmentFile::open(files, base, Wait::Yes)?.thinned() {
        Some(thinned) => {
            // The header has the store times, and the records have none.
            thinned.for_each_record(|record| index.add(&record, 0))?;
            index.into_thinned_contents(&thinned.header())
        }
        None => {
            let end = add_frames(files, base, &mut index)?;
            index.into_contents(end)
        }
    };
    Ok(Arc::new(SealedSegment::write(files, contents)?))
}

/// Adds the records of a whole segment to `index`, and returns the segment's end.
fn add_frames(files: &Files, base: Position, index: &mut Index) -> Result<Position, Error> {
    let mut frames = FrameReader::new(files, base)?;
    let mut end = base;
    while let Some(frame) = frames.next()? {
        let after = frame.tip();
        for record in frame.records() {
            // Any other damaged record is left out: the checkpoint has its effect, and an index may list more than is
            // live.
            if record.is_message() || record.is_intact() {
                index.add(&record, after.time_ms);
            }
        }
        end = after.end;
    }
    if !frames.is_at_end() {
        return Err(files.damaged_frame(base, end));
    }
    Ok(end)
}
