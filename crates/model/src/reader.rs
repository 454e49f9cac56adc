//! A cursor over big-endian bytes that fails instead of panicking.

use crate::Malformed;

/// Reads from the front of some bytes.
pub struct Reader<'a> {
    /// What has not been read.
    pub rest: &'a [u8],
    /// What is being read, for the error.
    what: &'static str,
}

impl<'a> Reader<'a> {
    /// Over `rest`. Errors call it `what`.
    #[inline]
    pub fn new(rest: &'a [u8], what: &'static str) -> Self {
        Self { rest, what }
    }

    #[cold]
    fn short(&self) -> Malformed {
        Malformed::new(format!("{} is shorter than its lengths say", self.what))
    }

    /// Takes `length` bytes. A negative length fails like one that is too long.
    #[inline]
    pub fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8], Malformed> {
        let taken = length.try_into().ok().and_then(|length| self.rest.split_off(..length));
        taken.ok_or_else(|| self.short())
    }

    /// Takes `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.rest.split_first_chunk().ok_or_else(|| self.short())?;
        self.rest = rest;
        Ok(*head)
    }

    /// Takes a byte.
    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    /// Takes a 16-bit number.
    #[inline]
    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    /// Takes a 32-bit number.
    #[inline]
    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    /// Takes a 64-bit number.
    #[inline]
    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    /// Takes bytes that follow their 16-bit length.
    #[inline]
    pub fn short_run(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.i16()?;
        self.take(length)
    }

    /// Takes bytes that follow their 32-bit length.
    #[inline]
    pub fn run(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.i32()?;
        self.take(length)
    }

    /// Bytes that it has taken, as text.
    #[inline]
    pub fn text(&self, bytes: &'a [u8]) -> Result<&'a str, Malformed> {
        str::from_utf8(bytes).map_err(|_| Malformed::new(format!("{} holds text that is not UTF-8", self.what)))
    }
}
