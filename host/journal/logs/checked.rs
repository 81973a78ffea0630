//! Encodes a value with a checksum, for the rows of the indexes and of the disclosures. It is part of the
//! journal's format: a CRC-32, and then the value in postcard's encoding, and perhaps zeros.

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};

/// An index sorts its ids into this many buckets, by one byte of their hash.
pub(crate) const BUCKETS: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("its checksum does not match")]
pub(crate) struct Damaged;

pub(crate) fn checksum(bytes: &[u8]) -> i64 {
    crc32fast::hash(bytes).into()
}

/// A row of format 1 has no checksum.
pub(crate) fn verify(bytes: &[u8], stored: Option<i64>) -> Result<(), Damaged> {
    stored.is_none_or(|stored| stored == checksum(bytes)).then_some(()).ok_or(Damaged)
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    encode_padded(value, 0)
}

pub(crate) fn encode_padded(value: &impl Serialize, length: usize) -> Result<Vec<u8>> {
    let mut row = postcard::to_extend(value, vec![0; 4])?;
    row.resize(row.len().max(length), 0);
    let sum = crc32fast::hash(&row[4..]);
    row[..4].copy_from_slice(&sum.to_le_bytes());
    Ok(row)
}

/// Gives what follows the checksum.
pub(crate) fn open(row: &[u8]) -> Result<&[u8], Damaged> {
    let (sum, rest) = row.split_first_chunk().ok_or(Damaged)?;
    verify(rest, Some(u32::from_le_bytes(*sum).into())).map(|()| rest)
}

pub(crate) fn decode<T: DeserializeOwned>(row: &[u8]) -> Result<T, Damaged> {
    postcard::from_bytes(open(row)?).map_err(|_| Damaged)
}
