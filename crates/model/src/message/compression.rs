//! Bodies that a producer compressed. A broker stores them as they came, and inflates one only to look inside.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use crate::Malformed;
use crate::message::system_flag;

/// A way to compress a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// Every client reads it.
    Zlib,
    /// The fastest. The Go client and old Java clients cannot read it.
    Lz4,
    /// Small and fast. The Go client and old Java clients cannot read it.
    Zstd,
}

impl Compression {
    /// The compressed body, and the bits of `system_flag` that announce it.
    pub fn deflate(self, body: &[u8]) -> io::Result<(Vec<u8>, i32)> {
        let (packed, kind) = match self {
            Self::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(5));
                encoder.write_all(body)?;
                (encoder.finish()?, system_flag::ZLIB)
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(body)?;
                (encoder.finish()?, system_flag::LZ4)
            }
            Self::Zstd => (zstd::bulk::compress(body, zstd::DEFAULT_COMPRESSION_LEVEL)?, system_flag::ZSTD),
        };
        Ok((packed, system_flag::COMPRESSED | kind))
    }
}

/// The body as its producer's user wrote it, if that takes at most `limit_bytes`.
pub fn inflate(body: &[u8], system_flag: i32, limit_bytes: usize) -> Result<Cow<'_, [u8]>, Malformed> {
    if system_flag & system_flag::COMPRESSED == 0 {
        return Ok(Cow::Borrowed(body));
    }
    let mut plain = Vec::new();
    let mut read = |decoder: &mut dyn Read| decoder.take(limit_bytes as u64 + 1).read_to_end(&mut plain);
    let result = match system_flag & system_flag::COMPRESSION {
        0 | system_flag::ZLIB => read(&mut flate2::bufread::ZlibDecoder::new(body)),
        system_flag::LZ4 => read(&mut lz4_flex::frame::FrameDecoder::new(body)),
        system_flag::ZSTD => zstd::Decoder::with_buffer(body).and_then(|mut decoder| read(&mut decoder)),
        unknown => Err(io::Error::other(format!("compression {unknown:#x} is unknown"))),
    };
    match result {
        Ok(size) if size <= limit_bytes => Ok(Cow::Owned(plain)),
        Ok(_) => Err(Malformed::new(format!("the body inflates to more than {limit_bytes} bytes"))),
        Err(error) => Err(Malformed::new(format!("the body does not inflate: {error}"))),
    }
}
