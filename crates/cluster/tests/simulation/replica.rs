//! The least of a broker: one queue of numbered messages, a state that lists them, and the work of its threads.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Malformed, Position, QueueId, Term, TopicId};
use ogive_store::{
    DiskSpace, Edit, Error, FaultKind, Label, Options, Replica, State, StateOwner, Store, Wait, WriteFault, Writer,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use crate::ledger::{Ledger, Written};
use crate::process::Stall;
use crate::seed::random_delay;

const QUEUE: QueueId = QueueId { topic: TopicId(1), queue: 0 };
/// About ten frames.
const SEGMENT_BYTES: u64 = 2048;
/// Older messages are trimmed, so a node that is away for a few seconds has to copy files.
const KEPT_MESSAGES: u64 = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Failover,
    Master,
    Slave,
}

/// Each message's id, by its offset.
#[derive(Default)]
struct Ids(Vec<u64>);

impl State for Ids {
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Malformed> {
        self.0 = snapshot.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(())
    }

    fn replay(&mut self, payload: &[u8]) -> Result<(), Malformed> {
        self.0.push(u64::from_le_bytes(payload.try_into().unwrap()));
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.0.iter().flat_map(|id| id.to_le_bytes()).collect()
    }
}

fn message(id: u64) -> Vec<u8> {
    id.to_le_bytes().repeat(1 + id as usize % 16)
}

#[derive(Default)]
struct Memory {
    ids: Ids,
    uncommitted: VecDeque<(Written, oneshot::Sender<Written>)>,
    term: Option<Term>,
    held: bool,
    /// How far the ledger has seen this log.
    checked: Position,
}

impl StateOwner for Memory {
    type State = Ids;

    fn append(&mut self, writer: &mut Writer, frame: &[u8]) -> Result<(), Error> {
        let copied = writer.write_copied(frame, || self.ids.snapshot())?;
        writer.apply_copied(copied, &mut self.ids, drop)
    }

    fn reload(&mut self, load: impl FnOnce(&mut Ids) -> Result<(), Error>) -> Result<(), Error> {
        self.uncommitted.clear();
        let mut ids = Ids::default();
        load(&mut ids)?;
        self.ids = ids;
        self.checked = Position::ZERO;
        Ok(())
    }
}

pub struct Broker {
    number: usize,
    mode: Mode,
    pub store: Arc<Store>,
    disk: FaultyDisk,
    pub stall: Stall,
    writer: Mutex<Writer>,
    memory: Mutex<Memory>,
    flusher: Notify,
    observer: OnceLock<Box<dyn Fn() + Send + Sync>>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Broker {
    pub fn open(number: usize, mode: Mode, disk: FaultyDisk, ledger: Arc<Mutex<Ledger>>) -> Result<Arc<Self>, Error> {
        let options =
            Options { segment_bytes: SEGMENT_BYTES, replicated: mode == Mode::Failover, ..Options::new("/data") };
        let term = if mode == Mode::Master { Some(Term::ZERO) } else { None };
        let mut memory = Memory { term, ..Memory::default() };
        let (store, writer) = Store::open(Arc::new(disk.clone()), &options, &mut memory.ids)?;
        Ok(Arc::new(Self {
            number,
            mode,
            store,
            disk,
            stall: Stall::default(),
            writer: Mutex::new(writer),
            memory: Mutex::new(memory),
            flusher: Notify::new(),
            observer: OnceLock::new(),
            ledger,
        }))
    }

    pub fn leads(&self) -> bool {
        self.memory.lock().term.is_some()
    }

    /// Decides a write, if it may. The answer comes once that is committed.
    pub fn write(&self, id: u64) -> Option<oneshot::Receiver<Written>> {
        let mut writer = self.writer.lock();
        let mut memory = self.memory.lock();
        if memory.term.is_none() || memory.term != writer.term() || memory.held || self.stall.age().is_some() {
            return None;
        }
        let prepared = writer.prepare(200, || memory.ids.snapshot());
        // It may have written a frame that had found the disk full.
        self.progressed();
        prepared.ok()?;

        let position = self.store.written();
        let mut batch = writer.batch(0);
        let offset = batch.enqueue(Label { queue: QUEUE, ..Label::default() }, &message(id), |_, _| {}).offset;
        batch.log_change(&id.to_le_bytes());
        memory.ids.0.push(id);
        if offset.0.is_multiple_of(8) {
            batch.trim(QUEUE, offset.saturating_sub(KEPT_MESSAGES));
        }
        drop(batch);

        let end = writer.write().ok()?;
        let frame = self.store.history().read_frames(position..end).unwrap();
        let (reply, answer) = oneshot::channel();
        memory.uncommitted.push_back((Written { id, offset, position, frame }, reply));
        self.progressed();
        Some(answer)
    }

    fn progressed(&self) {
        if self.store.flushed() < self.store.written() {
            self.flusher.notify_one();
        }
        self.tell_observer();
    }

    fn tell_observer(&self) {
        if let Some(moved) = self.observer.get() {
            moved();
        }
    }

    pub async fn keep_flushing(self: Arc<Self>) {
        loop {
            self.flusher.notified().await;
            random_delay(8).await;
            self.stall.pass().await;
            let flushed = self.store.flush();
            self.tell_observer();
            if let Ok(position) = flushed
                && self.mode == Mode::Master
            {
                self.commit(position);
            }
        }
    }

    /// What fails is tried again, and a store that has stopped is noticed by the cluster.
    pub async fn keep_up(self: Arc<Self>) {
        loop {
            sleep(Duration::from_millis(fastrand::u64(20..200))).await;
            self.stall.pass().await;
            _ = self.store.maintain();
            let space = if self.disk.machine().is_full { DiskSpace::Short } else { DiskSpace::Ample };
            _ = self.store.reclaimer().delete_dead_segments(|_| Vec::new(), space);
            for base in self.store.reclaimer().sparse_segments() {
                if let Ok(Some(copy)) = self.store.thinner().copy_live_records(base, |_| Vec::new()) {
                    _ = self.store.thinner().replace_segment(copy);
                }
            }
            self.progressed();
            self.commit(if self.mode == Mode::Failover { Position::ZERO } else { self.store.flushed() });
        }
    }

    /// Checks do not read from a disk that is about to fail, since that would use up its last calls.
    fn can_check(&self) -> bool {
        self.disk.machine().calls_left > usize::MAX / 2 && self.store.health().is_ok()
    }

    /// Checks the log, the state and the indexes of a node that has caught up.
    pub fn check_all(&self) {
        let mut ledger = self.ledger.lock();
        let memory = self.memory.lock();
        ledger.check_committed(self.number, &self.store, Position::ZERO..self.store.committed());
        ledger.check_holds(self.number, &self.store, &memory.ids.0, Term::MAX);
        let bounds = self.store.bounds(QUEUE);
        assert_eq!(bounds.end.0, memory.ids.0.len() as u64);
        for offset in bounds.start.until(bounds.end) {
            let entry = self.store.entries(QUEUE, offset, 1, Wait::Yes).unwrap()[0];
            let found = self.store.read_one(entry, Wait::Yes, |record| record.payload().to_vec()).unwrap();
            assert_eq!(found, message(memory.ids.0[offset.0 as usize]), "offset {offset} on node {}", self.number);
        }
    }
}

impl Replica for Broker {
    fn store(&self) -> &Store {
        &self.store
    }

    fn edit(&self, edit: Edit) -> Result<(), Error> {
        let edited = self.store.editor().apply(&mut self.writer.lock(), edit, &mut *self.memory.lock());
        self.commit(if self.mode == Mode::Slave { self.store.written() } else { Position::ZERO });
        self.progressed();
        // A sequencer may run between any two edits.
        if fastrand::bool() {
            self.write(fastrand::u64(..));
        }
        edited
    }

    fn lead(&self, term: Option<Term>) {
        let mut memory = self.memory.lock();
        match (std::mem::replace(&mut memory.term, term), term) {
            (_, None) => memory.uncommitted.clear(),
            (before, Some(term)) if before != Some(term) && self.can_check() => {
                let mut ledger = self.ledger.lock();
                ledger.elect(self.number, term);
                ledger.check_holds(self.number, &self.store, &memory.ids.0, term);
            }
            _ => {}
        }
    }

    fn hold(&self, held: bool) -> bool {
        self.memory.lock().held = held;
        true
    }

    fn has_queued_writes(&self) -> bool {
        false
    }

    fn write_fault(&self, patience: Duration) -> Option<WriteFault> {
        if let Err(error) = self.store.health() {
            return Some(WriteFault::of(&error));
        }
        if let Some(age) = self.stall.age()
            && age > patience
        {
            return Some(WriteFault::stalled(self.store.log_folder(), age));
        }
        if self.disk.machine().is_full {
            return Some(WriteFault { kind: FaultKind::Full, reason: "the disk is full".into() });
        }
        None
    }

    fn commit(&self, position: Position) {
        self.store.commit(position);
        let mut memory = self.memory.lock();
        let committed = self.store.committed();
        if self.can_check() {
            let checked = std::mem::replace(&mut memory.checked, committed);
            self.ledger.lock().check_committed(self.number, &self.store, checked..committed);
        }
        while let Some((write, reply)) = memory.uncommitted.pop_front_if(|(write, _)| write.position < committed) {
            _ = reply.send(write);
        }
    }

    fn flush_within(&self, _: Duration) {
        self.flusher.notify_one();
    }

    fn observe_progress(&self, moved: Box<dyn Fn() + Send + Sync>) {
        _ = self.observer.set(moved);
    }

    fn report(&self) -> Option<Vec<u8>> {
        None
    }

    fn reported(&self, _: &[u8]) {}

    fn take_report<'a>(&'a self, _: &'a [u8]) -> BoxFuture<'a, ogive_model::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
