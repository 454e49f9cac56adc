//! Checking a stopped store: what is damaged, and what a repair would give up.

use std::io;

use foldhash::HashMap;
use ogive_model::{Malformed, Offset, Position, QueueId};

use super::Findings;
use super::findings::Gap;
use super::inventory::Inventory;
use super::placeholders::{self, MissingOffsets};
use super::walk::{Hole, Piece, Walked, walk};
use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::Tip;
use crate::format::record::{Record, RecordKind};
use crate::index::{Index, IndexSnapshot, SealedSegment};
use crate::log::{Checkpoint, FlushNote};
use crate::segment::FileName;
use crate::state::State;

/// The [side files](crate::SideFiles) that the store's owner keeps, and what is lost with each.
const SIDE_FILES: [(&str, &str); 2] =
    [("offsets", "a slave's commits that its master has not got"), ("vote", "the node's vote, until it has caught up")];

const MISSING_FILE: &str = "the file is missing";

/// Reads every file. `state` takes in all that is sound, and `each` sees every sound message.
pub(super) fn check<S: State>(
    inventory: &Inventory,
    state: &mut S,
    each: &mut dyn FnMut(&mut S, &Record<'_>),
) -> Result<Findings, Error> {
    let mut index = Index::new(Tip::default(), IndexSnapshot::default(), Vec::new());
    if let Some(checkpoint) = &inventory.checkpoint {
        state.restore(&checkpoint.state).map_err(|cause| Error::unusable(&inventory.files.folder, cause))?;
        index = Index::new(checkpoint.tip, checkpoint.index.clone(), Vec::new());
    }

    let mut check = Check {
        inventory,
        state,
        each,
        index,
        queue_ends: HashMap::default(),
        missing: Vec::new(),
        state_error: None,
        found: Findings::default(),
    };
    let tip = check.all_segments()?;
    check.small_files()?;
    check.finish(tip)
}

/// How far the walk has come in one queue.
#[derive(Clone, Copy, Default)]
struct QueueEnd {
    next: Offset,
    /// The position of its last message that was met.
    last_position: Position,
}

struct Check<'a, S> {
    inventory: &'a Inventory,
    state: &'a mut S,
    each: &'a mut dyn FnMut(&mut S, &Record<'_>),
    /// It takes in the records from the checkpoint on.
    index: Index,
    queue_ends: HashMap<QueueId, QueueEnd>,
    missing: Vec<MissingOffsets>,
    /// Why the state has refused a change that is sound, if it has.
    state_error: Option<Malformed>,
    found: Findings,
}

impl<S: State> Check<'_, S> {
    /// Returns the tip at the end of the log.
    fn all_segments(&mut self) -> Result<Tip, Error> {
        let inventory = self.inventory;
        let mut tip = Tip { end: Position::ZERO, ..self.index.frames().checkpointed() };
        for &base in &inventory.bases {
            if base > tip.end {
                self.found.gaps.push(Gap::between_segments(tip.end..base));
            }
            if base == inventory.checkpointed() {
                let ends: Vec<_> = self.index.queues().map(|(id, queue)| (id, queue.offsets().end)).collect();
                for (queue, next) in ends {
                    self.expect_reached(queue, next, base);
                }
            }

            let walked = self.segment(base)?;
            if let Some(last) = walked.tip
                && last.frames >= tip.frames
            {
                tip = last;
            }
            tip.end = walked.end;
            let is_last = walked.is_last;
            self.found.walked.insert(base, walked);
            if is_last {
                break;
            }
        }
        Ok(tip)
    }

    fn segment(&mut self, base: Position) -> Result<Walked, Error> {
        let inventory = self.inventory;
        let path = inventory.files.path(FileName::Segment(base));
        let is_missing = inventory.files.disk.open(&path).is_err();
        let gaps_before = self.found.gaps.len();

        let walked = walk(inventory, base, &mut |piece| match piece {
            Piece::Record(record, _) => self.sound_record(&record),
            Piece::Hole(hole) if is_missing => self.hole(base, &hole, MISSING_FILE.into()),
            Piece::Hole(hole) => self.hole(base, &hole, cause_of(&hole)),
        })?;
        if let Some(cause) = self.state_error.take() {
            return Err(Error::unusable(&path, cause));
        }
        if is_missing && self.found.gaps.len() == gaps_before {
            self.hole(base, &Hole::empty(base, 0), MISSING_FILE.into());
        }

        self.index.forget_messages();
        if base < inventory.checkpointed() {
            self.index_file(base, gaps_before)?;
        }
        Ok(walked)
    }

    /// Verifies a sealed segment's index, and notes its timers that lie in the gaps from `first_gap` on.
    fn index_file(&mut self, base: Position, first_gap: usize) -> Result<(), Error> {
        let files = &self.inventory.files;
        match SealedSegment::open(files, base).and_then(|segment| segment.reader(files, Wait::Yes).verify()) {
            Ok(mut timers) => {
                let (_, gaps) = self.found.gaps.split_at(first_gap);
                timers.retain(|timer| gaps.iter().any(|gap| gap.positions.contains(&timer.position)));
                self.found.lost_timers.extend(timers);
            }
            Err(Error::Damaged { path, at, cause }) => self.found.add_flaw(path, at, cause, None),
            // A broker makes an index that is missing, and a repair leaves that to it.
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn sound_record(&mut self, record: &Record<'_>) {
        if let Some(offset) = record.offset() {
            self.expect_reached(record.queue(), offset, record.position());
        }
        self.index_record(record);

        if record.is_message() {
            self.found.messages += 1;
            (self.each)(self.state, record);
        } else if record.kind() == RecordKind::State
            && record.position() >= self.inventory.checkpointed()
            && let Err(error) = self.state.replay(record.payload())
        {
            self.state_error.get_or_insert(error);
        }
    }

    /// Takes in a record whose head is sound.
    fn index_record(&mut self, record: &Record<'_>) {
        if let Some(offset) = record.offset() {
            let end = QueueEnd { next: offset.saturating_add(1), last_position: record.position() };
            self.queue_ends.insert(record.queue(), end);
        }
        // A checkpoint holds neither pending timers nor store times.
        if record.position() >= self.inventory.checkpointed() && record.kind() != RecordKind::Timer {
            self.index.add(record, 0);
        }
    }

    /// Notes that a queue had come to offset `next` by `position`. What the walk has not met of that is missing.
    fn expect_reached(&mut self, queue: QueueId, next: Offset, position: Position) {
        let end = self.queue_ends.entry(queue).or_default();
        let before = *end;
        if next <= before.next {
            return;
        }
        end.next = next;

        let is_live = match self.index.queue(queue) {
            Some(known) => known.offsets().start < next,
            // A queue that the checkpoint does not know is either younger than it, or of a deleted topic.
            None => position >= self.inventory.checkpointed(),
        };
        if !is_live {
            return;
        }
        let follows_damage =
            self.found.gaps.iter().any(|gap| gap.is_damage && gap.positions.start >= before.last_position);
        if self.inventory.checkpoint.is_some() || follows_damage {
            let between = before.last_position..position;
            self.missing.push(MissingOffsets { queue, offsets: before.next..next, between });
        } else {
            // The trims are gone with the segments that they freed.
            self.index.set_start(queue, next);
        }
    }

    fn hole(&mut self, base: Position, hole: &Hole<'_>, cause: String) {
        let may_hold_changes = !hole.held_no_record && hole.record.is_none_or(|record| !record.is_message());
        if may_hold_changes && base >= self.inventory.checkpointed() {
            self.found.lacks_changes = true;
        }
        let path = self.inventory.files.path(FileName::Segment(base));
        self.found.add_flaw(path, hole.byte, cause, self.cost_of(base, hole));
        self.found.gaps.push(Gap::in_segment(base, hole.positions.clone()));

        let Some(record) = &hole.record else { return };
        if let Some(timer) = record.timer() {
            self.found.lost_timers.push(timer);
        }
        if let Some(offset) = record.offset() {
            self.expect_reached(record.queue(), offset.saturating_add(1), record.end());
            self.index_record(record);
        }
    }

    /// What a repair gives up with a hole in the segment at `base`.
    fn cost_of(&self, base: Position, hole: &Hole<'_>) -> Option<&'static str> {
        if hole.held_no_record {
            return None;
        }
        let is_checkpointed = base < self.inventory.checkpointed();
        match hole.record.map(|record| record.kind()) {
            Some(RecordKind::Queued) => Some("a message"),
            Some(RecordKind::Timer) => Some("a delayed message"),
            Some(RecordKind::Held) => Some("a half message"),
            Some(_) if is_checkpointed => None,
            Some(RecordKind::Fired | RecordKind::Recalled) => Some("a mark on timers, which may then fire again"),
            Some(_) => Some("a change to topics, groups, offsets, leases or transactions"),
            None if is_checkpointed => Some("the messages there"),
            None => Some("the messages there, and any change to topics, groups, offsets, timers or transactions"),
        }
    }

    fn small_files(&mut self) -> Result<(), Error> {
        let Inventory { files, checkpoint, flushed, .. } = self.inventory;
        for path in Checkpoint::paths(files) {
            match files.load(&path)? {
                Some(bytes) if matches!(Checkpoint::decode(&bytes), Ok(None)) => {
                    self.found.add_flaw(path, 0, "its checksum is wrong", None);
                }
                None if checkpoint.is_some() => self.found.add_flaw(path, 0, MISSING_FILE, None),
                _ => {}
            }
        }

        if flushed.is_none() && self.found.walked.values().any(|walked| walked.end > Position::ZERO) {
            let path = files.folder.join(FlushNote::FILE_NAME);
            self.found.add_flaw(path, 0, "it is missing, or its checksum is wrong", None);
        }

        for (name, cost) in SIDE_FILES {
            match files.load_checksummed(name) {
                Ok(_) => {}
                Err(Error::Damaged { path, at, cause }) => self.found.add_flaw(path, at, cause, Some(cost)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn finish(self, tip: Tip) -> Result<Findings, Error> {
        let Self { inventory, index, missing, mut found, .. } = self;
        found.segments = found.walked.len();
        found.queues = index.queues().map(|(id, queue)| (id, queue.offsets())).collect();
        found.has_failover = index.frames().has_failover();
        found.lost_timers.retain(|timer| index.timers().is_pending(*timer));
        found.lost_timers.sort_unstable();
        found.lost_timers.dedup();

        for mut missing in missing {
            // What was deleted or trimmed later in the log is not lost.
            let Some(queue) = index.queue(missing.queue) else { continue };
            missing.offsets.start = missing.offsets.start.max(queue.offsets().start);
            if !missing.offsets.is_empty() {
                placeholders::place(&inventory.files, &mut found, missing)?;
            }
        }

        let is_log_incomplete =
            found.walked.values().any(|walked| walked.is_thinned) || found.gaps.iter().any(|gap| !gap.is_damage);
        let is_state_lost = inventory.checkpoint.is_none() && is_log_incomplete;
        if is_state_lost {
            found.lacks_changes = true;
            let [path, _] = Checkpoint::paths(&inventory.files);
            let cost = "the settings, offsets and transactions that only they had; timers may fire again";
            found.add_flaw(path, 0, "both checkpoints are lost, and part of the log has expired", Some(cost));
        }
        if is_state_lost || found.gaps.iter().any(|gap| gap.is_damage) {
            found.checkpoint = Some(Checkpoint { tip, index: index.snapshot(), ..Checkpoint::default() });
        }
        Ok(found)
    }
}

/// Says what is wrong at a hole in a file that exists.
fn cause_of(hole: &Hole<'_>) -> String {
    let position = hole.positions.start;
    let size = hole.positions.end - position;
    if hole.record.is_some() {
        format!("the record at position {position} fails its checksum")
    } else if size == 0 {
        "the file goes on past the segment's end".into()
    } else if hole.held_no_record {
        format!("the frame at position {position} fails its checksum")
    } else {
        format!("{size} bytes from position {position} are damaged or missing")
    }
}
