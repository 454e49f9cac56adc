//! Offsets that consumers commit to a node which cannot log them. It hands them to the node that can, and a slave
//! keeps them in a file beside its log until then. They only ever move a group forward, because they may come late.

use std::sync::Arc;

use ogive_model::{ErrorKind, Result, ensure};
use parking_lot::Mutex;

use super::log::log_group_commits;
use super::{Commits, GroupCommits};
use crate::engine::replica::Handover;
use crate::engine::{Engine, Pending, ReplicationMode};
use crate::state::State;

const FILE: &str = "offsets";

pub(crate) struct OffsetHandover {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
    /// What the file holds.
    saved: Mutex<Vec<u8>>,
}

impl OffsetHandover {
    /// Takes up what was saved before a restart, also when the slave has been made the master. Blocks.
    pub fn open(engine: Arc<Engine>, commits: Arc<Commits>) -> Result<Self> {
        let saved = engine.store().side_files().load(FILE)?.unwrap_or_default();
        // An empty file, or one of another log, holds nothing of use.
        if let Ok(mut offsets) = decode(&engine, &saved) {
            keep_only_ahead(&mut offsets, &engine.state());
            *commits.of_groups.lock() = offsets;
        }
        Ok(Self { engine, commits, saved: Mutex::new(saved) })
    }

    /// Keeps a slave's file up to date. A node that was one empties it once its offsets are in the log. Blocks.
    pub fn update_file(&self) -> Result<()> {
        let store = self.engine.store();
        let is_slave = self.engine.mode() == ReplicationMode::Slave;
        if !is_slave && (self.commits.has_noted() || store.flushed() != store.positions().applied) {
            return Ok(());
        }
        let mut saved = self.saved.lock();
        let report = if is_slave { self.report().unwrap_or_default() } else { Vec::new() };
        if *saved != report {
            store.side_files().save(FILE, report.clone())?;
            *saved = report;
        }
        Ok(())
    }
}

impl Handover for OffsetHandover {
    fn prepare_to_lead(&self, state: &State) {
        keep_only_ahead(&mut self.commits.of_groups.lock(), state);
        // Those of cohorts are not handed over: their members repeat them.
        self.commits.of_cohorts.lock().clear();
    }

    #[expect(clippy::expect_used, reason = "maps of texts and numbers can always be encoded")]
    fn report(&self) -> Option<Vec<u8>> {
        let log_id = self.engine.store().tip().log_id;
        let offsets = self.commits.of_groups.lock();
        if self.engine.leads() || offsets.is_empty() {
            return None;
        }
        Some(postcard::to_stdvec(&(log_id, &*offsets)).expect("offsets can be encoded"))
    }

    fn reported(&self, report: &[u8]) {
        // The log may have been replaced since the report was made.
        let Ok(logged) = decode(&self.engine, report) else { return };
        self.commits.of_groups.lock().retain(|group, offsets| {
            if let Some(logged) = logged.get(group) {
                offsets.retain(|queue, offset| logged.get(queue) != Some(offset));
            }
            !offsets.is_empty()
        });
    }

    fn take_report(&self, report: &[u8]) -> Pending<()> {
        let mut reported = match decode(&self.engine, report) {
            Ok(reported) => reported,
            Err(error) => return Pending::refused(error),
        };
        self.engine.write(report.len(), |step| {
            keep_only_ahead(&mut reported, step.state);
            for (group, offsets) in reported {
                log_group_commits(step, group, offsets);
            }
            Ok(())
        })
    }
}

/// Beside the offsets stands the log's id, since topics have their numbers only within one log.
fn decode(engine: &Engine, report: &[u8]) -> Result<GroupCommits> {
    let (log_id, offsets): (u32, _) =
        postcard::from_bytes(report).map_err(|error| ErrorKind::Invalid.because(error))?;
    ensure!(log_id == engine.store().tip().log_id, Invalid, "the offsets are of another log");
    Ok(offsets)
}

fn keep_only_ahead(commits: &mut GroupCommits, state: &State) {
    commits.retain(|group, offsets| {
        offsets.retain(|queue, offset| state.offsets.get(group, *queue) < Some(*offset));
        !offsets.is_empty()
    });
}
