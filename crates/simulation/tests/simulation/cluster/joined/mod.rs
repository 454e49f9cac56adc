//! A cluster whose nodes are started with `--join`: what its operator does, the faults during its moves, and how it must
//! end up.

mod operator;
mod placement;
mod schedule;
mod settling;

pub use self::schedule::{FAULT_IN_MOVE, change_and_strike};
pub use self::settling::probe;
use crate::check::Check;

pub const CHECKS: &[&Check] = &[
    &operator::STAYS_WHILE_NEEDED,
    &placement::THREE_COPIES,
    &placement::IN_ZONES,
    &placement::IS_EVEN,
    &placement::IS_DRAINED,
    &placement::IS_REBUILT,
    &settling::SETTLES,
];
