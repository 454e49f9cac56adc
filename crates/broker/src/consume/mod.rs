//! How messages reach consumer groups, and what a group does with them afterwards.
//!
//! Each folder imports only those that stand before it in this table, and the files beside them import any folder.
//!
//! | folder | job |
//! |---|---|
//! | `commits` | the commits that are not logged yet, and which offset a connection's commit moves |
//! | `cohort` | members of one group that subscribe in different ways |
//! | `scan` | reading a queue through a group's filters and at its rate |
//! | `offsets` | committing offsets, where a new group starts, resets and purges |
//! | `pull` | consumers that read queues by offset |
//! | `pop` | consumers that take messages under leases |
//! | `dead_letters` | listing, redriving and dropping dead letters |

pub(crate) mod assignment;
pub(crate) mod cohort;
pub(crate) mod commits;
pub(crate) mod dead_letters;
pub(crate) mod locks;
pub(crate) mod membership;
pub(crate) mod offsets;
pub(crate) mod pop;
pub(crate) mod pull;
pub(crate) mod retries;
pub(crate) mod scan;
