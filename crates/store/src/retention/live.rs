//! What is live of a sealed segment, for both measuring it and thinning it.

use std::ops::Range;

use ogive_model::Position;

use crate::disk::Wait;
use crate::error::Error;
use crate::format::record::{Entry, Timer};
use crate::index::SealedSegment;
use crate::log::Log;
use crate::segment::{Files, SegmentFile};

/// Gives the positions of the records that the store's owner holds within a range.
pub(super) type Held<'a> = &'a dyn Fn(Range<Position>) -> Vec<Position>;

/// A segment's size as its file has it. After a crash in the middle of thinning, its index says less.
pub(super) fn stored_bytes(files: &Files, segment: &SealedSegment) -> Result<u64, Error> {
    if segment.is_thinned()
        && let Some(thinned) = SegmentFile::open(files, segment.base(), Wait::Yes)?.thinned()
    {
        return Ok(thinned.header().record_bytes.into());
    }
    Ok(segment.end() - segment.base())
}

/// The messages of a segment that queues hold.
pub(super) fn queued_entries(log: &Log, segment: &SealedSegment) -> Result<Vec<Entry>, Error> {
    log.index.read_file(segment, Wait::Yes, |_, reader| {
        let mut entries = Vec::new();
        for live in log.index.live_rows(reader.queues()?) {
            entries.extend(reader.entries(&live.row, live.start, u32::MAX)?);
        }
        Ok(entries)
    })
}

/// A segment's pending timers and held records.
pub(super) fn unqueued_entries(log: &Log, segment: &SealedSegment, held: Held<'_>) -> Result<Vec<Entry>, Error> {
    // The timers come first, because the owner may go on to hold a timer that it marks as fired. That one may be listed
    // twice, but is never left out.
    let mut entries = Vec::new();
    if !segment.timers().is_empty() {
        entries.extend(log.index.pending_timers(segment, usize::MAX)?.into_iter().map(Timer::entry));
    }
    for position in held(segment.positions()) {
        match log.reader.entry_at(position, Wait::Yes) {
            Ok(entry) => entries.push(entry),
            // A replica may have got the segment thinned, and not yet the record of the release.
            Err(Error::Expired) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}
