//! Nodes that are started with `--join`.

mod backup;
mod definitions;
mod growing;
mod placement;
mod refusals;
