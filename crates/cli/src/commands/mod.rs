//! One module for each command. The doc comments on their arguments are the text of `--help`.

pub mod cluster;
pub mod dlq;
pub mod doctor;
pub mod filter;
pub mod group;
pub mod message;
pub mod pending;
pub mod send;
pub mod tail;
pub mod topic;
pub mod user;
