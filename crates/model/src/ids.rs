//! Numbers that mean something. Each is encoded as the plain number that it holds.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[serde(transparent)]
        #[repr(transparent)]
        pub struct $name(pub $integer);

        impl $name {
            /// The lowest.
            pub const ZERO: Self = Self(0);
            /// The highest.
            pub const MAX: Self = Self(<$integer>::MAX);
        }

        /// Dumps of the log show records in this form, and operators expect plain numbers there.
        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }
    };
}

/// The arithmetic of a point on a line: a distance can be added, and two points have a distance.
///
/// The operators are for values that the broker has checked. A value from a client takes the named methods.
macro_rules! point {
    ($name:ident) => {
        impl $name {
            /// Further on by `distance`, or else the highest.
            #[must_use]
            pub fn saturating_add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }

            /// Further back by `distance`, or else zero.
            #[must_use]
            pub fn saturating_sub(self, distance: u64) -> Self {
                Self(self.0.saturating_sub(distance))
            }

            /// Further back by `distance`, unless that would be below zero.
            pub fn checked_sub(self, distance: u64) -> Option<Self> {
                self.0.checked_sub(distance).map(Self)
            }

            /// How far it lies beyond `other`, or zero if it does not.
            pub fn beyond(self, other: Self) -> u64 {
                self.0.saturating_sub(other.0)
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0 + distance)
            }
        }

        impl AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, distance: u64) {
                self.0 += distance;
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }
    };
}

number! {
    /// The place of a byte in a shard's whole log. A record keeps its position for as long as it is stored.
    Position(u64)
}
point!(Position);

number! {
    /// The place of a message in its queue, counted from zero.
    Offset(u64)
}
point!(Offset);

impl Offset {
    /// This offset and those after it, up to `end` and without it.
    pub fn until(self, end: Self) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (self.0..end.0).map(Self)
    }
}

number! {
    /// A period in which one node at most leads a shard. Each election begins a higher one.
    Term(u64)
}

number! {
    /// A topic's number within one log. It is never used again, so a new topic with an old name has a new number.
    TopicId(u32)
}

/// One queue of one topic.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct QueueId {
    /// The topic.
    pub topic: TopicId,
    /// The queue's number within the topic.
    pub queue: u32,
}
