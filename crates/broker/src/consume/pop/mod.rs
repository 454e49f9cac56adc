//! POP: any number of consumers take messages from all of a topic's queues, each under a lease of its own.
//!
//! A pop makes a plan ([`plan`]), scans ahead for what its group wants ([`admit`]), has the sequencer lease what is
//! ready ([`take`]), and reads that once it is committed ([`deliver`]).

mod admit;
mod deliver;
mod guests;
mod plan;
mod receipts;
mod request;
mod take;

use std::sync::Arc;

use ogive_model::{Result, ensure};
use ogive_node::{Connection, ConnectionId};
use tokio::time::{Instant, sleep_until, timeout_at};

use self::guests::Guests;
use self::plan::PopPlan;
pub use self::request::{Attempt, Pop, Popped, ReceiptHandle};
use crate::consume::cohort::pop_filters;
use crate::consume::cohort::review::Reviews;
use crate::consume::scan::delivery::{Allowance, MAX_HOLD, Permit, count_miss};
use crate::definitions::groups::ensure_group;
use crate::engine::waiters::any_queue;
use crate::engine::{Engine, Pending};
use crate::state::Change;
use crate::state::leases::MAX_INVISIBLE;

const MAX_MESSAGES: u32 = 32;
/// A pop that has only cleared the way tries again so often, even if it may not wait.
const EXTRA_TRIES: u32 = 16;

/// Serves the consumers that take a shard's messages under leases.
pub struct Pops {
    engine: Arc<Engine>,
    reviews: Arc<Reviews>,
    guests: Arc<Guests>,
}

impl Pops {
    pub(crate) fn new(engine: Arc<Engine>, reviews: Arc<Reviews>) -> Self {
        Self { engine, reviews, guests: Arc::default() }
    }

    /// Returns messages as soon as one is ready, or nothing once the hold is over or `cancel` completes.
    pub async fn pop(&self, connection: &Connection, pop: Pop, cancel: impl Future<Output = ()>) -> Result<Popped> {
        check(&pop)?;
        let deadline = Instant::now() + pop.hold.min(MAX_HOLD);
        let pop = Arc::new(pop);
        let mut cancel = std::pin::pin!(cancel);
        let mut permit = Permit::default();
        let mut is_owed_a_try = true;
        let mut extra_tries = EXTRA_TRIES;
        loop {
            let mut plan = PopPlan::new(&self.engine, pop.clone())?;
            // It is asked for before the look, in case the change comes in between.
            let change = self.engine.waiters().next_change(any_queue(plan.topic.id));
            let work = plan.find_work(&self.engine);
            if !is_owed_a_try && Instant::now() >= deadline {
                break;
            }
            is_owed_a_try = false;

            if work.is_idle() {
                permit.release();
                let returns_at =
                    work.next_return_ms.map(|return_ms| Instant::now() + self.engine.time_until(return_ms));
                tokio::select! {
                    biased;
                    () = &mut cancel => break,
                    _ = timeout_at(returns_at.map_or(deadline, |at| at.min(deadline)), change) => continue,
                }
            }
            plan.max_messages = match permit.ask(&self.engine, &plan.group, pop.max_messages, deadline) {
                Allowance::Messages(count) => count,
                Allowance::Wait(_) if work.settles_a_start() => 0,
                Allowance::Wait(pause) => tokio::select! {
                    biased;
                    () = &mut cancel => break,
                    () = sleep_until(deadline.min(Instant::now() + pause)) => continue,
                },
            };

            let Some(popped) = self.try_pop(connection, plan, work).await? else {
                extra_tries = extra_tries.saturating_sub(1);
                is_owed_a_try = extra_tries > 0;
                continue;
            };
            permit.spend(popped.offsets.len() as u32);
            if !popped.offsets.is_empty() {
                return Ok(popped);
            }
        }
        count_miss(&self.engine);
        Ok(Popped::default())
    }

    /// Has a connection's leases in a group renewed until it is disconnected, although its heartbeats go to another
    /// node.
    pub fn renew_leases_of(&self, connection: &Connection, group: &str) -> Result<()> {
        if self.guests.is_member_or_guest(self.engine.members(), group, connection.id()) {
            return Ok(());
        }
        self.guests.add(connection, group)
    }

    /// Ends what [`Pops::renew_leases_of`] has begun for a connection that has closed.
    pub(crate) fn dismiss_guest(&self, connection: ConnectionId) {
        for group in self.guests.remove(connection) {
            self.release_leases(&group, connection);
        }
    }

    /// Says whether push consumers that leave it to the shard should pop a topic, or pull it.
    pub fn set_popping(&self, group: String, topic: String, pops: bool) -> Pending<()> {
        self.engine.write(0, move |step| {
            ensure_group(step, &group)?;
            let topic = step.state.topics.existing(&topic)?.id;
            if !pops {
                pop_filters::end_all_claims(step, &group, topic);
            }
            step.change(Change::Popping { group, topic, on: pops });
            Ok(())
        })
    }

    /// What [`Pops::set_popping`] was told.
    pub fn is_popping(&self, group: &str, topic: &str) -> bool {
        let state = self.engine.state();
        state.topics.get(topic).is_some_and(|topic| state.leases.is_told_to_pop(group, topic.id))
    }
}

fn check(pop: &Pop) -> Result<()> {
    let count = pop.max_messages;
    ensure!((1..=MAX_MESSAGES).contains(&count), Invalid, "a pop takes 1 to {MAX_MESSAGES} messages, not {count}");
    ensure!(
        !pop.invisible.is_zero() && pop.invisible <= MAX_INVISIBLE,
        Invalid,
        "the invisible time is 1 ms to 12 hours"
    );
    Ok(())
}
