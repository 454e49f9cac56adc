//! Placeholders: records with no payload, which keep the offsets of lost messages taken.

use std::ops::Range;

use ogive_model::{Offset, Position, QueueId};
use zerocopy::IntoBytes;

use super::Findings;
use super::findings::Gap;
use super::walk::Walked;
use crate::error::Error;
use crate::format::record::{HEAD_BYTES, Head, Record, RecordKind};
use crate::segment::{FileName, Files};

/// Offsets of a queue that the log passes over.
pub(super) struct MissingOffsets {
    pub queue: QueueId,
    pub offsets: Range<Offset>,
    /// The positions between which their messages must have been.
    pub between: Range<Position>,
}

/// The bytes of a placeholder.
pub(super) fn encode(position: Position, queue: QueueId, offset: Offset) -> Vec<u8> {
    let length = HEAD_BYTES as u32;
    let head = Head { length, checksum: 0, kind: RecordKind::Queued, key_count: 0, tag: 0, queue, value: offset.0 };
    Record::parse_own(head.as_bytes(), position).checksummed_head().as_bytes().into()
}

/// Finds room for a placeholder at each missing offset, and lists those as lost. A gap between segments is blamed only
/// if the damage has too little room.
pub(super) fn place(files: &Files, findings: &mut Findings, missing: MissingOffsets) -> Result<(), Error> {
    let MissingOffsets { queue, offsets, between } = missing;
    let mut gaps: Vec<&mut Gap> =
        findings.gaps.iter_mut().filter(|gap| between.contains(&gap.positions.start)).collect();
    let places_in_damage: u64 = gaps.iter().filter(|gap| gap.is_damage).map(|gap| gap.free_places()).sum();
    if places_in_damage >= offsets.end - offsets.start {
        gaps.retain(|gap| gap.is_damage);
    }

    let mut next = offsets.start;
    let mut missing_segments = Vec::new();
    for gap in gaps {
        while next < offsets.end && gap.free_places() > 0 {
            findings.placeholders.insert(gap.take_place(), (queue, next));
            next += 1;
            if !gap.is_damage {
                gap.is_damage = true;
                missing_segments.push(gap.positions.clone());
            }
        }
    }

    for Range { start, end } in missing_segments {
        findings.walked.insert(start, Walked { end, ..Walked::default() });
        let cause = format!("the log is missing from position {start} to {end}");
        findings.add_flaw(files.path(FileName::Segment(start)), 0, cause, Some("the messages there"));
    }
    if next < offsets.end {
        let queue = format!("QueueId {{ topic: {}, queue: {} }}", queue.topic, queue.queue);
        let end = offsets.end;
        let cause = format!("offsets {next}..{end} of {queue} have no place in it: these files are not of one log");
        return Err(Error::unusable(&files.log_folder, cause));
    }

    match findings.lost.last_mut() {
        Some((last_queue, run)) if *last_queue == queue && run.end == offsets.start => run.end = offsets.end,
        _ => findings.lost.push((queue, offsets)),
    }
    Ok(())
}
