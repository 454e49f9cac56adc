//! Thinning: a segment that is less than half live is replaced by a file of its live records, at their old positions.
//!
//! The copy is made beside everything else. Then the index is replaced, and then the segment. The new index is right
//! for both files, so a crash between the two loses only the work.

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use crate::files::Name;
use crate::index::Index;
use crate::index::table::{Contents, Table};
use crate::thinned::Thinned;
use crate::{Disk, Entry, Error, File, Store, Tip, Wait, at};

const BYTES_A_WRITE: usize = 1 << 20;

/// A thinned copy of a segment, which has yet to take its place.
pub struct Thinning {
    table: Arc<Table>,
    index: Contents,
    draft: Draft,
    /// The records that made the rest useless lie before this position.
    pub as_of: u64,
}

/// A file that is removed unless it was renamed.
struct Draft(Arc<dyn Disk>, PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        _ = self.0.remove(&self.1);
    }
}

impl Store {
    /// Where the segments start that the last [`Store::free`] found worth thinning, oldest first.
    pub fn sparse(&self) -> Vec<u64> {
        self.upkeep.lock().sparse.clone()
    }

    /// Copies what is live of one of them. `held` is as for [`Store::free`]. One thread at a time may thin.
    pub fn copy_live(&self, base: u64, held: impl Fn(Range<u64>) -> Vec<u64>) -> Result<Option<Thinning>, Error> {
        let table = self.index.read().sealed.iter().find(|table| table.base() == base).cloned();
        let Some(table) = table.filter(|_| self.sparse().contains(&base)) else { return Ok(None) };
        match self.copy(&table, held(base..table.end())) {
            // It has been deleted meanwhile.
            Err(Error::Expired) => Ok(None),
            copied => copied.map(Some).inspect_err(|error| {
                // It stays as it is, to be mended, until the rest of it has expired too.
                table.survey.lock().damaged |= matches!(error, Error::Damaged { .. });
            }),
        }
    }

    fn copy(&self, table: &Arc<Table>, held: Vec<u64>) -> Result<Thinning, Error> {
        let (base, end, queues) = (table.base(), table.end(), self.live_queues(table)?);
        let mut entries = self.with_table(table, Wait::Yes, |_, reader| {
            let mut entries = Vec::new();
            for (row, start) in self.starts(reader.queues()?) {
                entries.extend(reader.entries_of(&row, start, u32::MAX)?);
            }
            Ok(entries)
        })?;
        entries.extend(self.unqueued(table, &held)?);
        entries.sort_unstable_by_key(|entry| entry.position);
        let as_of = self.index.read().end;

        let path = self.files.path(Name::Log(base)).with_added_extension("thinning");
        let draft = Draft(self.files.disk.clone(), path.clone());
        let file = self.files.disk.create(&path).map_err(at(&path))?;
        let times_ms = table.times_ms().map_or([1, 0], Into::into);
        let thinned = Thinned::begin(&*file, base, end, times_ms, &entries).map_err(at(&path))?;
        let mut index =
            Index::new(Tip { end: base, ..Tip::default() }, queues.into_iter().map(|(row, _)| row).collect());
        self.copy_records(&entries, &mut index, (&*file, &path), thinned.records_at())?;
        file.sync().map_err(at(&path))?;
        Ok(Thinning { table: table.clone(), index: index.of_thinned(&thinned), draft, as_of })
    }

    fn copy_records(
        &self,
        entries: &[Entry],
        index: &mut Index,
        (file, path): (&dyn File, &PathBuf),
        mut offset: u64,
    ) -> Result<(), Error> {
        let (mut buffer, mut left) = (Vec::new(), entries);
        while !left.is_empty() {
            self.read(left, Wait::Yes, |record| {
                index.add(&record, 0);
                buffer.extend_from_slice(record.bytes());
                left.split_off_first();
                if buffer.len() < BYTES_A_WRITE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            file.write(&buffer, offset).map_err(at(path))?;
            offset += buffer.len() as u64;
            buffer.clear();
        }
        Ok(())
    }

    /// Puts the copy in the segment's place, and returns how many bytes that saves. Nothing happens unless the log is
    /// committed up to [`Thinning::as_of`].
    pub fn thin(&self, thinning: Thinning) -> Result<u64, Error> {
        let Thinning { table, index: contents, draft, as_of } = thinning;
        let mut upkeep = self.upkeep.lock();
        let durable = self.flush()?.min(self.committed());
        let _no_rebuild = self.rebuilding.lock();
        // A log that was cut back or replaced has new tables, and what was dead may live again.
        let slot = self.index.read().sealed.iter().position(|current| Arc::ptr_eq(current, &table));
        let Some(slot) = slot.filter(|_| as_of <= durable) else { return Ok(0) };
        let (name, before) = (Name::Log(table.base()), self.stored_bytes(&table)?);
        let thinned = Arc::new(Table::write(&self.files, contents)?);
        Arc::make_mut(&mut self.index.write().sealed).splice(slot..=slot, [thinned.clone()]);
        upkeep.sparse.retain(|base| *base != table.base());
        let renamed = self.files.disk.rename(&draft.1, &self.files.path(name));
        self.files.forget(name);
        renamed.map_err(self.files.error(name))?;
        // The name need not be durable: the old file will do, and is thinned again.
        Ok(before.saturating_sub(thinned.bytes()))
    }
}
