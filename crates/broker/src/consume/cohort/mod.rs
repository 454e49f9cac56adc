//! Members of one group that subscribe in different ways.
//!
//! A *cohort* is the members of a group that divide queues and subscribe alike. Each member is shown only its cohort,
//! so every cohort reads all queues, and the shard decides which cohort gets each message ([`routing`]). The leader
//! keeps the logged cohorts in step with the members ([`review`]). Members that pop have no cohorts, but their filters
//! have claims in the same way ([`pop_filters`]).
//!
//! A log of format 1 cannot hold cohorts. Its leader keeps them in memory, and gives each all that it selects.

mod dissolve;
mod division;
mod lifecycle;
pub(crate) mod pop_filters;
pub(crate) mod review;
pub(crate) mod routing;
