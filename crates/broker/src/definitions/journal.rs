//! Noting a change to a definition for those who must hear of it: in a catalog for the cluster's shards, and in one of
//! those shards for its catalog.

use crate::engine::Step;
use crate::state::Change;
use crate::state::catalog::{CatalogEvent, Defined, Subject};

/// Gives a change its revision, if this log is a catalog.
pub(crate) fn revise(step: &mut Step<'_>, subject: Subject) {
    if step.is_catalog() {
        let revision = step.batch.end();
        step.change(Change::Catalog(CatalogEvent::Revised { revision, subject }));
    }
}

/// Has the catalog told of what a shard has made by itself, if it follows one.
pub(crate) fn note_first_use(step: &mut Step<'_>, defined: Defined, is_by_producer: bool) {
    if step.state.catalog.followed().is_some() {
        *step.state.catalog.first_used.entry(defined).or_default() |= is_by_producer;
        step.effects.announce_first_use();
    }
}
