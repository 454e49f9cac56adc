//! Hash maps that are as quick as foldhash's, and take their seeds from the system's source of randomness.
//!
//! foldhash's own seeds come from addresses and from the time. A simulation can replace neither, and so could not have
//! its maps iterate in the same order twice.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::fast::{FoldHasher, SeedableRandomState};

/// A map with a [`RandomState`].
pub type HashMap<K, V> = std::collections::HashMap<K, V, RandomState>;
/// A set with a [`RandomState`].
pub type HashSet<T> = std::collections::HashSet<T, RandomState>;

static SHARED_SEED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(random_seed()));

fn random_seed() -> u64 {
    std::hash::RandomState::new().hash_one(())
}

/// Hashes with a seed of its own.
#[derive(Clone)]
pub struct RandomState(SeedableRandomState);

impl Default for RandomState {
    fn default() -> Self {
        Self(SeedableRandomState::with_seed(random_seed(), &SHARED_SEED))
    }
}

impl BuildHasher for RandomState {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
