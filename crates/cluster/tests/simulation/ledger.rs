//! What any node has ever committed or acknowledged, against which every node is checked.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use ogive_store::{Store, split_frames, tip_after};

/// A write, as the node that decided it saw it.
pub struct Written {
    pub id: u64,
    /// In the queue.
    pub offset: u64,
    pub position: u64,
    pub frame: Bytes,
}

#[derive(Default)]
pub struct Ledger {
    /// By position.
    committed: BTreeMap<u64, Bytes>,
    pub acknowledged: Vec<Written>,
    leaders: BTreeMap<u64, usize>,
}

impl Ledger {
    /// No two nodes commit different bytes at one position. Those that the node has deleted are passed over.
    pub fn check_committed(&mut self, node: usize, store: &Store, positions: Range<u64>) {
        let mut position = positions.start.max(store.unbroken_from());
        while position < positions.end {
            for frame in split_frames(store.frames(position..positions.end).unwrap()) {
                self.commit(node, position, &frame);
                position += frame.len() as u64;
            }
        }
    }

    fn commit(&mut self, node: usize, position: u64, frame: &Bytes) {
        let before = self.committed.range(..position + frame.len() as u64).next_back();
        if let Some((at, known)) = before.filter(|(at, known)| *at + known.len() as u64 > position) {
            let (own, other) = (tip_after(frame), tip_after(known));
            assert!((*at, known) == (position, frame), "node {node} commits {own:?}, where {other:?} is committed");
        }
        self.committed.insert(position, frame.clone());
    }

    pub fn acknowledge(&mut self, node: usize, write: Written) {
        self.commit(node, write.position, &write.frame);
        self.acknowledged.push(write);
    }

    /// A term has one leader.
    pub fn elect(&mut self, node: usize, term: u64) {
        assert_eq!(*self.leaders.entry(term).or_insert(node), node, "the leader of term {term}");
    }

    /// A node holds all that was acknowledged up to `term`: in its state, and in its log unless that part is deleted.
    pub fn check_holds(&self, node: usize, store: &Store, ids: &[u64], term: u64) {
        let first = store.unbroken_from();
        for Written { id, offset, position, frame } in &self.acknowledged {
            if tip_after(frame).term <= term {
                assert_eq!(ids.get(*offset as usize), Some(id), "node {node} has lost the write at {position}");
                let is_there = || store.frames(*position..position + 1).unwrap() == frame;
                assert!(*position < first || is_there(), "node {node} has another frame at {position}");
            }
        }
    }
}
