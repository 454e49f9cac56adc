//! `ogive store dump`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ogive_broker::Salvage;
use ogive_cli::output::{Cell, Row, printable};
use ogive_cli::row;
use ogive_model::Position;
use ogive_model::message::{Message, property};
use ogive_store::{Hole, OsDisk, Piece, Record, RecordKind, StoppedStore};

use super::cells::time;
use super::place::Place;

pub struct Dump {
    pub from: Position,
    /// With one, only its messages are printed, and the damage that may hide some.
    pub topic: Option<String>,
    pub shows_bodies: bool,
}

impl Dump {
    pub fn run(&self, place: &Place) -> Result<()> {
        let store = StoppedStore::open(Arc::new(OsDisk), &place.options())?;
        store.dump(self.from, |path, piece| match piece {
            Piece::Hole(hole) => place.output().line(hole_row(path, &hole)),
            Piece::Record(record, stored_ms) if self.wants(&record) => {
                place.output().line(self.record_row(&record, stored_ms))
            }
            Piece::Record(..) => Ok(()),
        })
    }

    fn wants(&self, record: &Record<'_>) -> bool {
        let Some(topic) = &self.topic else { return true };
        Message::decode(&mut record.payload()).is_ok_and(|message| message.topic == topic)
    }

    /// `stored_ms` is the time of its frame, which a thinned segment does not keep.
    fn record_row(&self, record: &Record<'_>, stored_ms: Option<i64>) -> Row {
        let kind = format!("{:?}", record.kind()).to_lowercase();
        let mut row = row! { position: record.position().0, kind: &kind };
        if record.is_message()
            && let Ok(message) = Message::decode(&mut record.payload())
        {
            row.extend(self.message_cells(record, &message));
        } else if record.kind() == RecordKind::State {
            row.extend(row! { time: stored_ms.map(time), change: &Salvage::describe(record.payload()) });
        } else {
            let queue = record.queue();
            row.extend(row! {
                time: stored_ms.map(time),
                topic_number: queue.topic.0,
                queue: queue.queue,
                value: record.value(),
            });
        }
        row
    }

    fn message_cells(&self, record: &Record<'_>, message: &Message<'_>) -> Row {
        let mut row = row! {
            time: time(message.stamp.stored_ms),
            topic: message.topic,
            queue: record.queue().queue,
            offset: record.offset().map(|offset| offset.0),
            due: record.timer().map(|timer| time(timer.due_ms)),
            id: message.property(property::UNIQUE_ID),
            bytes: message.body.len(),
            properties: Cell::pairs(property::iter(message.properties)),
        };
        if self.shows_bodies {
            row.push(("body", Cell::new(message.body, printable(message.body))));
        }
        row
    }
}

fn hole_row(path: &Path, hole: &Hole<'_>) -> Row {
    let file = path.display().to_string();
    let bytes = hole.positions.end - hole.positions.start;
    row! { position: hole.positions.start.0, kind: "DAMAGED", bytes: bytes, file: &file, byte: hole.byte }
}
