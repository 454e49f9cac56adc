//! Text from the wire.

use std::borrow::Cow;

/// Java replaces bytes that are not UTF-8, and so do we. The strict check comes first because it is much faster.
#[inline]
pub(crate) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
