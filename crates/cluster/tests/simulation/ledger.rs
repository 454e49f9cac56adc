//! What any node has ever committed or acknowledged, against which every node is checked.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use ogive_model::{Offset, Position, Term};
use ogive_store::{Store, split_frames, tip_after};

/// A write, as the node that decided it saw it.
pub struct Written {
    pub id: u64,
    pub offset: Offset,
    pub position: Position,
    pub frame: Bytes,
}

#[derive(Default)]
pub struct Ledger {
    committed: BTreeMap<Position, Bytes>,
    pub acknowledged: Vec<Written>,
    leaders: BTreeMap<Term, usize>,
}

impl Ledger {
    /// No two nodes commit different bytes at one position. Those that the node has deleted are passed over.
    pub fn check_committed(&mut self, node: usize, store: &Store, positions: Range<Position>) {
        let mut position = positions.start.max(store.history().unbroken_from());
        while position < positions.end {
            for frame in split_frames(store.history().read_frames(position..positions.end).unwrap()) {
                self.commit(node, position, &frame);
                position += frame.len() as u64;
            }
        }
    }

    fn commit(&mut self, node: usize, position: Position, frame: &Bytes) {
        if let Some((&at, known)) = self.committed.range(..position + frame.len() as u64).next_back()
            && at + known.len() as u64 > position
        {
            let own = tip_after(frame);
            let other = tip_after(known);
            assert!(at == position && known == frame, "node {node} commits {own:?}, where {other:?} is committed");
        }
        self.committed.insert(position, frame.clone());
    }

    pub fn acknowledge(&mut self, node: usize, write: Written) {
        self.commit(node, write.position, &write.frame);
        self.acknowledged.push(write);
    }

    /// A term has one leader.
    pub fn elect(&mut self, node: usize, term: Term) {
        assert_eq!(*self.leaders.entry(term).or_insert(node), node, "the leader of term {term}");
    }

    /// A node holds all that was acknowledged up to `term`: in its state, and in its log unless that part is deleted.
    pub fn check_holds(&self, node: usize, store: &Store, ids: &[u64], term: Term) {
        let first = store.history().unbroken_from();
        for Written { id, offset, position, frame } in &self.acknowledged {
            if tip_after(frame).unwrap().term > term {
                continue;
            }
            assert_eq!(ids.get(offset.0 as usize), Some(id), "node {node} has lost the write at {position}");
            if *position >= first {
                let found = store.history().read_frames(*position..*position + 1).unwrap();
                assert!(found == frame, "node {node} has another frame at {position}");
            }
        }
    }
}
