//! The records that the log holds beside messages.

use ogive_model::access::User;
use ogive_model::{GroupSettings, Malformed, Offset, Position, QueueId, TopicId, TopicSettings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catalog::CatalogEvent;
use super::clock_jumps::ClockJump;
use super::cohorts::{CohortEvent, CohortId};
use super::damaged_timers::DamagedTimer;
use super::dedup::DedupEntry;
use super::leases::PopEvent;
use super::redrives::Redrive;
use super::selector::LoggedSelector;
use super::transactions::HalfMessage;

/// The first format of the log that holds the changes which are marked "format 2" below, and static topics. A node that
/// reads only format 1 would stop at the former, and drop the queues of the latter.
pub(crate) const FORMAT_2: u16 = 2;

/// One record of the log. A checkpoint is a run of these too.
///
/// The encoding goes by position: add variants at the end, and never change one that has been released, nor a type that
/// it holds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Creates or changes a topic. The settings are JSON, so that they can gain fields.
    Topic {
        id: TopicId,
        settings: Vec<u8>,
    },
    TopicDeleted {
        id: TopicId,
    },
    /// Creates or changes a group. The settings are JSON too.
    Group {
        settings: Vec<u8>,
    },
    GroupDeleted {
        group: String,
        with_offsets: bool,
    },
    Offsets {
        group: String,
        offsets: Vec<(QueueId, Offset)>,
    },
    /// Sets offsets that the group's consumers must be told of.
    Reset {
        group: String,
        offsets: Vec<(QueueId, Offset)>,
    },
    /// A consumer has arrived where a reset sent it.
    ResetFollowed {
        group: String,
        queue: QueueId,
    },
    /// Gives a queue's lock to a client id, or frees it.
    Lock {
        group: String,
        queue: QueueId,
        holder: Option<String>,
    },
    /// A half message was stored, or asked about.
    Undecided {
        position: Position,
        half: HalfMessage,
    },
    /// A half message was committed or rolled back.
    Decided {
        position: Position,
    },
    /// Adds a key to a topic's deduplication window.
    Seen {
        topic: TopicId,
        seen: DedupEntry,
    },
    /// Takes a key out of that window.
    Unseen {
        topic: TopicId,
        key: u128,
    },
    /// Changes the leases of a group that pops.
    Popped {
        group: String,
        topic: TopicId,
        event: PopEvent,
    },
    /// Says whether a group's push consumers are told to pop a topic.
    Popping {
        group: String,
        topic: TopicId,
        on: bool,
    },
    User(Box<User>),
    UserDeleted {
        name: String,
    },
    ClockJump(ClockJump),
    /// Starts or ends a group's redrive.
    Redrive {
        group: String,
        redrive: Option<Redrive>,
    },
    /// Sets aside a due timer whose record cannot be read, or ends that. Format 2.
    DamagedTimer {
        position: Position,
        timer: Option<DamagedTimer>,
    },
    /// Starts or ends a drain of the shard. Format 2.
    Drain {
        since_ms: Option<i64>,
    },
    /// Changes a group's cohorts. Format 2.
    Cohort {
        group: String,
        event: CohortEvent,
    },
    /// A lock that holds within one cohort. Format 2.
    CohortLock {
        group: String,
        queue: QueueId,
        cohort: CohortId,
        holder: Option<String>,
    },
    /// All filters with which a group pops a topic. Format 2.
    PopFilters {
        group: String,
        topic: TopicId,
        selectors: Vec<LoggedSelector>,
        is_mixed: bool,
    },
    /// Changes a cluster's catalog, or says how far a shard has followed it. Format 2.
    Catalog(CatalogEvent),
}

impl Change {
    pub fn topic(id: TopicId, settings: &TopicSettings) -> Self {
        Self::Topic { id, settings: to_json(settings) }
    }

    pub fn group(settings: &GroupSettings) -> Self {
        Self::Group { settings: to_json(settings) }
    }

    /// The record for a lock within a cohort, or for one that shuts out the whole group.
    pub fn lock(group: &str, queue: QueueId, cohort: Option<CohortId>, holder: Option<String>) -> Self {
        match cohort {
            Some(cohort) => Self::CohortLock { group: group.into(), queue, cohort, holder },
            None => Self::Lock { group: group.into(), queue, holder },
        }
    }

    /// Appends the encoding.
    #[expect(clippy::expect_used, reason = "every change can be encoded, and a vector takes any length")]
    pub fn encode(&self, out: Vec<u8>) -> Vec<u8> {
        postcard::to_extend(self, out).expect("a change can be encoded")
    }

    /// Takes one change from the front of `payload`.
    pub fn decode(payload: &mut &[u8]) -> Result<Self, Malformed> {
        let (change, rest) = postcard::take_from_bytes(payload).map_err(|error| {
            Malformed::new(format!("a record is not understood, perhaps because a newer Ogive wrote it: {error}"))
        })?;
        *payload = rest;
        Ok(change)
    }
}

/// Settings as the log holds them.
#[expect(clippy::expect_used, reason = "settings hold only texts, numbers and maps with such keys")]
pub(crate) fn to_json(settings: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(settings).expect("settings can be written as JSON")
}

/// The log holds plain JSON, so it needs none of the leniency that requests get.
pub(super) fn from_json<T: DeserializeOwned>(settings: &[u8]) -> Result<T, Malformed> {
    serde_json::from_slice(settings).map_err(|error| Malformed::new(error.to_string()))
}
