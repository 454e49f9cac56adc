//! A shard's folder while no shard has it open: filling it for an import, and bringing its state in line with a repair.

pub(crate) mod salvage;
pub(crate) mod seed;
