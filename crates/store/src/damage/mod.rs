//! Damage in a running store: finding it, and patching it with another replica's bytes.
//!
//! Whatever meets damage in a segment marks it as suspect: a reader, or the pass that reads everything in turn. A scan
//! then finds the first place in it that is not sound, and goes on from there once that is patched.

mod patch;
mod scan;
mod scrub;

pub use self::patch::Patcher;
pub use self::scan::Damage;
pub use self::scrub::{ScrubProgress, Scrubber};
