//! A cursor over big-endian bytes that fails instead of panicking.

use std::borrow::Cow;

use crate::Malformed;

pub(crate) struct Reader<'a> {
    pub rest: &'a [u8],
    /// What is being read, for the error.
    what: &'static str,
}

impl<'a> Reader<'a> {
    pub fn new(rest: &'a [u8], what: &'static str) -> Self {
        Self { rest, what }
    }

    #[cold]
    fn short(&self) -> Malformed {
        Malformed::new(format!("{} is shorter than its lengths say", self.what))
    }

    /// Takes `length` bytes. A negative length fails like one that is too long.
    pub fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8], Malformed> {
        let taken = length.try_into().ok().and_then(|length| self.rest.split_off(..length));
        taken.ok_or_else(|| self.short())
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.rest.split_first_chunk().ok_or_else(|| self.short())?;
        self.rest = rest;
        Ok(*head)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    /// Takes bytes that follow their 16-bit length.
    pub fn short_run(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.i16()?;
        self.take(length)
    }

    /// Takes bytes that follow their 32-bit length.
    pub fn run(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.i32()?;
        self.take(length)
    }

    pub fn text(&self, bytes: &'a [u8]) -> Result<&'a str, Malformed> {
        str::from_utf8(bytes).map_err(|_| Malformed::new(format!("{} holds text that is not UTF-8", self.what)))
    }
}

/// Java replaces bytes that are not UTF-8, and so do we. The strict check comes first because it is much faster.
#[inline]
pub(crate) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
