//! `ogive store check` and `ogive store repair`.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use ogive_broker::Salvage;
use ogive_cli::failure::{Failure, note};
use ogive_cli::output::{Consent, Row, counted, progress};
use ogive_cli::row;
use ogive_model::{Offset, QueueId};
use ogive_store::{Findings, Flaw, OsDisk, State, StoppedStore, Timer};

use super::cells::time;
use super::place::Place;

/// Prints what it finds, and fails unless the folder is sound.
pub fn check(place: &Place) -> Result<Findings> {
    let checked = Checked::new(place)?;
    checked.show(place)?;
    checked.ensure_repairable_alone()?;

    let flaws = checked.findings.flaws.len();
    let next = "use a replica or a backup, or else `ogive store repair`";
    ensure!(flaws == 0, Failure::failed(format!("the folder has {}", counted(flaws, "flaw"))).next(next));
    Ok(checked.findings)
}

pub fn repair(place: &Place, consent: &Consent) -> Result<()> {
    let checked = Checked::new(place)?;
    checked.show(place)?;
    checked.ensure_repairable_alone()?;
    let Checked { store, findings, state, .. } = checked;
    if findings.flaws.is_empty() {
        return Ok(());
    }

    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "-");
    let aside = place.folder.join("damaged").join(now);
    consent.ask(format!("give up what is listed above, and keep the damaged files in {}", aside.display()))?;
    store.repair(findings, state.snapshot(), &aside)?;
    note(format_args!("repaired; the damaged files are in {}", aside.display()));
    Ok(())
}

struct Checked {
    store: StoppedStore,
    findings: Findings,
    /// As it would be after a repair.
    state: Salvage,
    /// What a repair gives up.
    losses: Vec<String>,
}

impl Checked {
    fn new(place: &Place) -> Result<Self> {
        let store = StoppedStore::open(Arc::new(OsDisk), &place.options())?;
        let mut state = Salvage::default();
        let bar = progress("messages checked:", None);
        let findings = store.check(&mut state, |state, record| {
            state.see(record);
            bar.inc(1);
        })?;

        // This comes first, since it may give a topic its name back.
        let lost_state = if findings.is_log_damaged() { state.reconcile(&findings)? } else { Vec::new() };
        let mut losses = Vec::new();
        losses.extend(findings.lost.iter().map(|(queue, offsets)| describe_messages(&state, *queue, offsets)));
        losses.extend(findings.lost_timers.iter().map(describe_timer));
        losses.extend(lost_state);
        Ok(Self { store, findings, state, losses })
    }

    fn show(&self, place: &Place) -> Result<()> {
        let Findings { segments, messages, flaws, .. } = &self.findings;
        let counts = row! { segments: *segments, messages: *messages, sound: flaws.is_empty() };
        let flaws = flaws.iter().map(|flaw| flaw_row(flaw, place)).collect();
        let losses = self.losses.iter().map(|what| row! { lost: what }).collect();
        place.output().show(counts, vec![("flaws", flaws), ("losses", losses)])
    }

    /// Fails if the log is to be mended from another node.
    fn ensure_repairable_alone(&self) -> Result<()> {
        let needs_others = self.findings.has_failover && self.findings.is_log_damaged();
        let next = "empty this folder and start the node, which then copies the log from the others";
        ensure!(!needs_others, Failure::failed("the log of a node with automatic failover is damaged").next(next));
        Ok(())
    }
}

fn flaw_row(flaw: &Flaw, place: &Place) -> Row {
    let file = flaw.path.strip_prefix(&place.folder).unwrap_or(&flaw.path).display().to_string();
    row! { file: &file, byte: flaw.byte, cause: &flaw.cause, repair_gives_up: flaw.cost.unwrap_or("nothing") }
}

fn describe_messages(state: &Salvage, queue: QueueId, offsets: &Range<Offset>) -> String {
    let topic = match state.topic(queue.topic) {
        Some(name) => name.into(),
        None => format!("topic number {}", queue.topic),
    };
    let first = offsets.start;
    let last = offsets.end.saturating_sub(1);
    let offsets = if first == last { format!("offset {first}") } else { format!("offsets {first} to {last}") };
    format!("{offsets} of queue {} of {topic}", queue.queue)
}

fn describe_timer(timer: &Timer) -> String {
    let due = humantime::format_rfc3339_seconds(time(timer.due_ms));
    format!("the delayed message at position {}, due at {due}", timer.position)
}
