//! Turns a batch of events, or a chunk of entries, into the bytes of its row, and back. All of this is
//! part of the journal's format.
//!
//! A row of format 1 is a JSON list, and stays one until it is scrubbed. Any other row has the byte
//! [`VERSION`], a CRC-32 of the rest, an [`Envelope`] in postcard's encoding, and perhaps zeros.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use super::usual_items::Item;
use crate::model::Audience;

const FORMAT_1: u8 = b'[';
const VERSION: u8 = 2;
const CHECKSUM: std::ops::Range<usize> = 1..5;
/// Higher levels take longer and save next to nothing, since most of what is left is random ids.
const LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("a batch in the journal is damaged")]
pub(crate) struct DamagedBatch;

/// A fingerprint shows that a row may hold an id, without unpacking the row.
pub(crate) type Fingerprint = [u8; 4];

thread_local! {
    /// Setting these up takes longer than a small chunk does.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    /// This is added to each item's `seq`. So a batch can be packed before it has its numbers.
    base: i64,
    /// Each subject and each uuid has its fingerprint here.
    #[serde(serialize_with = "as_bytes")]
    fingerprints: &'a [u8],
    plain_bytes: usize,
    /// This is one zstd frame, of one [`Stored`] after the other.
    #[serde(serialize_with = "as_bytes")]
    items: &'a [u8],
}

#[derive(Serialize, Deserialize)]
enum Stored<Usual> {
    /// An item with any of the optional fields is JSON, which can gain members.
    Json(String),
    Usual(Usual),
    /// This is no item, but the audience of those that follow.
    Audience(Option<Audience>),
}

/// The costly part of the encoding is done, which needs no lock.
pub(crate) struct Packed {
    fingerprints: Vec<Fingerprint>,
    pub(in crate::journal) plain_bytes: usize,
    compressed: Vec<u8>,
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Letter case is left out, since a UUID means the same in both.
pub(crate) fn fingerprint(id: &str) -> Fingerprint {
    let has_capitals = id.bytes().any(|byte| byte.is_ascii_uppercase());
    let lowered = has_capitals.then(|| id.to_ascii_lowercase());
    crc32fast::hash(lowered.as_deref().unwrap_or(id).as_bytes()).to_le_bytes()
}

impl Packed {
    pub fn of<'a, T: Item>(items: impl ExactSizeIterator<Item = &'a T>) -> Result<Self> {
        let mut fingerprints = Vec::with_capacity(items.len() * 2);
        let (mut plain, mut last_subject) = (Vec::with_capacity(items.len() * 320), None);
        let mut audience = None;
        for item in items {
            if std::mem::replace(&mut audience, item.audience()) != audience {
                postcard::to_io(&Stored::<()>::Audience(audience.cloned()), &mut plain)?;
            }
            let names = item.names();
            let new_subject = names.subject.filter(|subject| last_subject.replace(*subject) != Some(subject));
            let ids = new_subject.into_iter().chain([names.uuid]).chain(item.other_ids());
            fingerprints.extend(ids.map(fingerprint));
            let stored = match item.usual() {
                Some(usual) => Stored::Usual(usual),
                None => Stored::Json(serde_json::to_string(item)?),
            };
            postcard::to_io(&stored, &mut plain)?;
        }
        let compressed = COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.set_compression_level(LEVEL).and_then(|()| compressor.compress(&plain))
        })?;
        Ok(Self { fingerprints, plain_bytes: plain.len(), compressed })
    }

    /// Gives the row's bytes. `base` is what each item's `seq` lacked when it was packed.
    pub(in crate::journal) fn seal(&self, base: i64) -> Result<Vec<u8>> {
        self.seal_and_pad(base, 0)
    }

    fn seal_and_pad(&self, base: i64, length: usize) -> Result<Vec<u8>> {
        let (fingerprints, items) = (self.fingerprints.as_flattened(), &*self.compressed);
        let mut row = Vec::with_capacity(fingerprints.len() + items.len() + 40);
        row.resize(CHECKSUM.end, VERSION);
        postcard::to_io(&Envelope { base, fingerprints, plain_bytes: self.plain_bytes, items }, &mut row)?;
        row.resize(row.len().max(length), 0);
        let checksum = crc32fast::hash(&row[CHECKSUM.end..]);
        row[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        Ok(row)
    }
}

/// Encodes what is left of a row, padded to the length that the row had. Should less pack worse than
/// more did, the row grows by those few bytes.
pub(crate) fn encode_in_place_of<T: Item>(mut items: Vec<T>, length: usize) -> Result<Vec<u8>> {
    let base = items.first_mut().map_or(0, |item| item.seq_mut().0);
    items.iter_mut().for_each(|item| item.seq_mut().0 -= base);
    Packed::of(items.iter())?.seal_and_pad(base, length)
}

/// Returns `None` for a row of format 1.
fn open(row: &[u8]) -> Result<Option<Envelope<'_>>> {
    if row.first() == Some(&FORMAT_1) {
        return Ok(None);
    }
    let (head, rest) = row.split_at_checked(CHECKSUM.end).context("it is cut short")?;
    let is_whole = head[0] == VERSION && head[CHECKSUM] == crc32fast::hash(rest).to_le_bytes();
    ensure!(is_whole, "its checksum does not match");
    Ok(Some(postcard::from_bytes(rest)?))
}

/// Returns `None` if only the row's contents can tell what it holds.
pub(crate) fn fingerprints(row: &[u8]) -> Result<Option<&[Fingerprint]>> {
    Ok(open(row).context(DamagedBatch)?.map(|envelope| envelope.fingerprints.as_chunks().0))
}

pub(crate) fn decode<T: Item>(row: &[u8]) -> Result<Vec<T>> {
    let unpack = || {
        let Some(Envelope { base, plain_bytes, items, .. }) = open(row)? else {
            return Ok(serde_json::from_slice(row)?);
        };
        let plain =
            DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(items, plain_bytes))?;
        let (mut rest, mut items, mut audience) = (plain.as_slice(), Vec::new(), None);
        while !rest.is_empty() {
            let stored;
            (stored, rest) = postcard::take_from_bytes(rest)?;
            let mut item = match stored {
                Stored::Usual(usual) => T::from_usual(usual),
                Stored::Json(json) => serde_json::from_str(&json)?,
                Stored::Audience(next) => {
                    audience = next;
                    continue;
                }
            };
            item.set_audience(audience.clone());
            item.seq_mut().0 += base;
            items.push(item);
        }
        anyhow::Ok(items)
    };
    unpack().context(DamagedBatch)
}

#[cfg(test)]
#[path = "../../../tests/unit/encoding.rs"]
mod tests;
