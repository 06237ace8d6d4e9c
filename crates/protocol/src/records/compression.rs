//! The four codecs, as Kafka frames them.

use std::io::{self, BufRead, BufReader, Read, Write};

use super::BatchError;

/// Java's snappy stream starts with these bytes and two version numbers; other clients send one raw block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\x00";
const XERIAL_HEADER_BYTES: usize = 16;
const STREAM_BUFFER_BYTES: usize = 32 * 1024;
/// No snappy element yields more than 64 bytes from 3, so a block that claims more is lying.
const SNAPPY_MAX_RATIO: usize = 22;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Codec; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: i16) -> Result<Self, BatchError> {
        Self::ALL.get(id as usize).copied().ok_or(BatchError::UnknownCodec(id))
    }

    /// Producers call the first codec `none`, and topics call it `uncompressed`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "none" | "uncompressed" => Some(Self::None),
            "gzip" => Some(Self::Gzip),
            "snappy" => Some(Self::Snappy),
            "lz4" => Some(Self::Lz4),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Appends the compressed form of `plain` to `out`.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        let result = match self {
            Self::None => out.write_all(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(plain).and_then(|()| encoder.try_finish())
            }
            Self::Snappy => snap::raw::Encoder::new()
                .compress_vec(plain)
                .map_err(io::Error::from)
                .and_then(|block| out.write_all(&block)),
            Self::Lz4 => {
                // Java's reader needs independent blocks, which are the default.
                let info = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, out);
                encoder.write_all(plain).and_then(|()| Ok(encoder.try_finish()?))
            }
            Self::Zstd => {
                zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).and_then(|frame| out.write_all(&frame))
            }
        };
        result.expect("compressing a batch into memory cannot fail");
    }

    /// A stream of the inflated bytes. The caller counts them; `limit` only bounds a snappy block.
    pub(super) fn inflater<'a>(self, packed: &'a [u8], limit: usize) -> Result<Box<dyn BufRead + 'a>, BatchError> {
        Ok(match self {
            Self::None => Box::new(packed),
            Self::Gzip => {
                Box::new(BufReader::with_capacity(STREAM_BUFFER_BYTES, flate2::bufread::MultiGzDecoder::new(packed)))
            }
            Self::Snappy => Box::new(SnappyBlocks::new(packed, limit)),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => Box::new(BufReader::with_capacity(STREAM_BUFFER_BYTES, zstd::Decoder::with_buffer(packed)?)),
        })
    }
}

impl From<io::Error> for BatchError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Compression(error.to_string()))
    }
}

struct SnappyBlocks<'a> {
    packed: &'a [u8],
    framed: bool,
    limit: usize,
    block: Vec<u8>,
    consumed: usize,
}

impl<'a> SnappyBlocks<'a> {
    fn new(packed: &'a [u8], limit: usize) -> Self {
        let framed = packed.starts_with(XERIAL_MAGIC) && packed.len() >= XERIAL_HEADER_BYTES;
        let packed = if framed { &packed[XERIAL_HEADER_BYTES..] } else { packed };
        Self { packed, framed, limit, block: Vec::new(), consumed: 0 }
    }

    fn next_block(&mut self) -> io::Result<()> {
        let mut length = self.packed.len();
        if self.framed {
            let mut prefix = [0; 4];
            self.packed.read_exact(&mut prefix)?;
            length = u32::from_be_bytes(prefix) as usize;
        }
        let block = self.packed.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let inflated = snap::raw::decompress_len(block)?;
        if inflated > self.limit {
            return Err(io::Error::other(BatchError::Inflated(self.limit)));
        }
        if inflated / SNAPPY_MAX_RATIO > block.len() {
            return Err(io::Error::other("a snappy block states an impossible length"));
        }
        self.block.resize(inflated, 0);
        self.consumed = 0;
        snap::raw::Decoder::new().decompress(block, &mut self.block)?;
        Ok(())
    }
}

impl BufRead for SnappyBlocks<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.block.len() && !self.packed.is_empty() {
            self.next_block()?;
        }
        Ok(&self.block[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl Read for SnappyBlocks<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(out)?;
        self.consume(length);
        Ok(length)
    }
}
