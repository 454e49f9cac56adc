//! The messages that a producer sends in one request.

use bytes::BufMut;

use crate::Malformed;
use crate::reader::Reader;

/// One message of a batch that a producer sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchEntry<'a> {
    /// The user's own.
    pub flag: i32,
    /// Compressed if the batch's `system_flag` says so, which then holds for all its entries.
    pub body: &'a [u8],
    /// See [`super::property`].
    pub properties: &'a str,
}

impl<'a> BatchEntry<'a> {
    /// Appends the encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32((22 + self.body.len() + self.properties.len()) as i32);
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_i32(self.body.len() as i32);
        out.extend_from_slice(self.body);
        out.put_i16(self.properties.len() as i16);
        out.extend_from_slice(self.properties.as_bytes());
    }

    /// Takes one entry from the front of `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes, "a batch entry");
        // The entry's size, and two fields that no client fills.
        reader.take(12)?;
        let flag = reader.i32()?;
        let body = reader.run()?;
        let properties = reader.short_run()?;
        *bytes = reader.rest;
        Ok(Self { flag, body, properties: reader.text(properties)? })
    }
}
