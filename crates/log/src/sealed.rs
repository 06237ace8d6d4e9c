//! The envelope of Ottla's own small files: format version (2 bytes), length (4), content, CRC-32C (4).

use ottla_protocol::wire::{Reader, Wire, Writer};

const FORMAT_VERSION: u16 = 1;
const PREFIX_BYTES: usize = 6;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SealError {
    #[error("it does not match its checksum")]
    Broken,
    #[error("it is in format {0}, which only a newer release can read")]
    NewerFormat(u16),
}

pub fn seal_bytes(content: &[u8]) -> Vec<u8> {
    let mut bytes = [&FORMAT_VERSION.to_be_bytes()[..], &(content.len() as u32).to_be_bytes(), content].concat();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_be_bytes());
    bytes
}

/// Bytes after the envelope are ignored, so a file can be overwritten without being cut first.
pub fn unseal_bytes(bytes: &[u8]) -> Result<&[u8], SealError> {
    let &[v0, v1, l0, l1, l2, l3] = bytes.first_chunk::<PREFIX_BYTES>().ok_or(SealError::Broken)?;
    let length = u32::from_be_bytes([l0, l1, l2, l3]) as usize;
    let (covered, rest) = bytes.split_at_checked(PREFIX_BYTES + length).ok_or(SealError::Broken)?;
    if !rest.starts_with(&crc_fast::crc32_iscsi(covered).to_be_bytes()) {
        return Err(SealError::Broken);
    }
    match u16::from_be_bytes([v0, v1]) {
        FORMAT_VERSION => Ok(&covered[PREFIX_BYTES..]),
        version => Err(SealError::NewerFormat(version)),
    }
}

pub fn seal(value: &impl Wire) -> Vec<u8> {
    let mut writer = Writer::new(FORMAT_VERSION as i16, true);
    writer.write(value);
    seal_bytes(&writer.bytes)
}

pub fn unseal<T: Wire>(bytes: &[u8]) -> Result<T, SealError> {
    let mut reader =
        Reader::new(unseal_bytes(bytes)?.into(), FORMAT_VERSION as i16, true).with_element_limit(usize::MAX);
    reader.read().map_err(|_| SealError::Broken)
}
