//! What the console, the metrics and the doctor show.
//!
//! Most of these walk all topics or groups, or wait for the disk, so they run on the service's few threads for that.

mod browse;
mod groups;
mod listing;
mod metrics;
mod overview;
mod progress;
mod topics;

pub use self::browse::*;
pub use self::groups::*;
pub use self::listing::{ListOrder, Listing, Page};
pub use self::metrics::*;
pub use self::overview::*;
pub use self::progress::{QueueLag, TopicProgress};
pub use self::topics::*;
