//! Draining a shard: routes offer none of its topics for writing, while consumers read what it still holds.
//!
//! The drain is in the log, so it outlasts restarts and changes of leader, and works with any name server. A send that
//! still arrives is stored, because producers learn of the drain only with their next route.

use ogive_model::{Result, ensure};

use super::routes::{RouteView, template_topic};
use crate::engine::{Step, TopicEvent};
use crate::state::Change;

/// Starts or ends the drain. Doing either again changes nothing.
pub(super) fn set_drained(step: &mut Step<'_>, is_drained: bool) -> Result<()> {
    if step.state.drained_since_ms().is_some() == is_drained {
        return Ok(());
    }
    ensure!(step.has_format_2(), Disabled, "a group can be drained once all its nodes are upgraded");
    step.change(Change::Drain { since_ms: is_drained.then_some(step.now_ms) });

    let view = RouteView::of(step);
    let topics = step.state.topics.iter().map(|topic| topic.settings.clone());
    for topic in topics.chain(template_topic(step.settings)) {
        step.effects.announce(TopicEvent::Put(view.routed(topic)));
    }
    Ok(())
}
