//! The checked and compressed unit of every file but sled's: a commit in a journal, or a block in a message file.
//!
//! | Bytes | Field |
//! |--:|---|
//! | 8 | The store's tag. It is random, so no payload can pose as a frame, and frames can be found after damage. |
//! | 4 | The CRC-32 of all that follows. |
//! | 1 | The frame's version. |
//! | 1 | How the content is compressed. |
//! | 8 | The serial number of the commit, or of the last commit that the block's filing had. |
//! | 4 | The length of the content. |

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
};

use bytes::{Buf, BufMut, Bytes};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

const HEADER: usize = 26;
/// Where the bytes begin that the checksum covers.
const CHECKED: usize = 12;
const VERSION: u8 = 1;
const RAW: u8 = 0;
const LZ4: u8 = 1;
const DEFLATE: u8 = 2;
const SAMPLE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Fast,
    /// A third smaller for ten times the CPU, which a quiet store can spare.
    Thorough,
}

/// About how many bytes `content` takes in a frame, judging by a sample.
pub fn compressed_size(content: &[u8]) -> usize {
    let start = content.len().saturating_sub(SAMPLE) / 2;
    let sample = &content[start..content.len().min(start + SAMPLE)];
    let compressed = lz4_flex::block::compress(sample).len().min(sample.len());
    (content.len() as u64 * compressed as u64 / sample.len().max(1) as u64) as usize
}

fn compress(content: &[u8], effort: Effort) -> io::Result<(u8, Cow<'_, [u8]>)> {
    let is_incompressible =
        content.len() > 2 * SAMPLE && compressed_size(content) > content.len() / 10 * 9;
    if content.is_empty() || is_incompressible {
        return Ok((RAW, content.into()));
    }
    if effort == Effort::Fast {
        return Ok((LZ4, lz4_flex::block::compress_prepend_size(content).into()));
    }
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(4));
    encoder.write_all(content)?;
    Ok((DEFLATE, encoder.finish()?.into()))
}

/// A frame that is ready to be written.
pub struct Encoded<'a> {
    header: Vec<u8>,
    content: Cow<'a, [u8]>,
}

impl<'a> Encoded<'a> {
    pub fn new(tag: u64, serial: u64, content: &'a [u8], effort: Effort) -> io::Result<Self> {
        let (codec, content) = compress(content, effort)?;
        let mut header = Vec::with_capacity(HEADER);
        header.put_u64(tag);
        header.put_u32(0);
        header.put_slice(&[VERSION, codec]);
        header.put_u64(serial);
        header.put_u32(u32::try_from(content.len()).map_err(io::Error::other)?);
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&header[CHECKED..]);
        checksum.update(&content);
        header[8..CHECKED].copy_from_slice(&checksum.finalize().to_be_bytes());
        Ok(Self { header, content })
    }

    pub fn size(&self) -> u64 {
        (HEADER + self.content.len()) as u64
    }

    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header[..], &self.content].concat()
    }

    pub fn write_at(&self, file: &File, offset: u64) -> io::Result<()> {
        // One call is cheaper than two, unless joining the parts copies a lot.
        if self.content.len() < 16 << 10 {
            return file.write_all_at(&self.to_vec(), offset);
        }
        file.write_all_at(&self.header, offset)?;
        file.write_all_at(&self.content, offset + HEADER as u64)
    }
}

/// A frame whose checksum is right.
pub struct Frame {
    pub tag: u64,
    pub serial: u64,
    codec: u8,
    stored: Bytes,
}

impl Frame {
    /// The frame at the start of `bytes`, if it is whole.
    pub fn parse(bytes: &Bytes) -> Option<Self> {
        let mut header = bytes.get(..HEADER)?;
        let tag = header.get_u64();
        let checksum = header.get_u32();
        let version = header.get_u8();
        let codec = header.get_u8();
        let serial = header.get_u64();
        let end = HEADER.checked_add(header.get_u32() as usize)?;
        let is_whole = version == VERSION && crc32fast::hash(bytes.get(CHECKED..end)?) == checksum;
        is_whole.then(|| Self {
            tag,
            serial,
            codec,
            stored: bytes.slice(HEADER..end),
        })
    }

    pub fn size(&self) -> usize {
        HEADER + self.stored.len()
    }

    pub fn content(&self) -> Option<Bytes> {
        match self.codec {
            RAW => Some(self.stored.clone()),
            LZ4 => Some(
                lz4_flex::block::decompress_size_prepended(&self.stored)
                    .ok()?
                    .into(),
            ),
            DEFLATE => {
                let mut content = Vec::new();
                DeflateDecoder::new(&self.stored[..])
                    .read_to_end(&mut content)
                    .ok()?;
                content.shrink_to_fit();
                Some(content.into())
            }
            _ => None,
        }
    }
}

/// Every whole frame in `bytes` with its offset, whatever lies between them.
pub fn frames(tag: u64, bytes: &Bytes) -> impl Iterator<Item = (usize, Frame)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            let start = offset + memchr::memmem::find(&bytes[offset..], &tag.to_be_bytes())?;
            let frame = Frame::parse(&bytes.slice(start..));
            offset = start + frame.as_ref().map_or(1, Frame::size);
            if let Some(frame) = frame {
                return Some((start, frame));
            }
        }
    })
}
