//! Defines what a child and its parent send each other: JSON, packed with zstd.
//!
//! Sites upgrade years apart, so a member may be added only with a default. Any other change needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::agreement::{Numbers, Version};
use super::rows::Record;
use crate::model::limits::{MIB, SYNC_MESSAGE_BYTES};
use crate::model::text::{brief, cut};

pub(super) const VERSION: u32 = 1;
pub(crate) const MEDIA_TYPE: &str = "application/octet-stream";
/// These stand for a row's hash where it was deleted, and where it is absent with no tombstone.
pub(super) const GONE: i64 = 0;
pub(super) const ABSENT: i64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub version: u32,
    /// These are the digests of the child's greeting, and of the parent's as the child last heard it.
    pub greetings: [i64; 2],
    /// The greeting goes along only after the parent has asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub greeting: Option<Greeting>,
    pub call: Call,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Call {
    /// The reply may have about as many rows as there is `room` for.
    Turn { message: Message, room: usize },
    /// The reply comes once the parent has something for the site.
    Wait,
    /// Which of these counters are close to another site's?
    Counters(BTreeMap<String, i64>),
    /// What are the keys and hashes of the next metadata rows, or patients, after this place?
    List { table: String, after: Option<String> },
    /// What do the hashes of each of these patients' rows add up to?
    Sums(Vec<String>),
    /// What are the hashes of this patient's rows?
    Hashes(String),
    /// What does this row hold?
    Show { table: String, key: String },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    /// The call was not taken: it must come again with the child's greeting, and in the knowledge of this one.
    Greeting(Greeting),
    Turn(Message),
    News(bool),
    Counters(Vec<String>),
    List {
        rows: Vec<RowHash>,
        next: Option<String>,
    },
    /// A patient who has no sum was the site's, and is no longer served.
    Sums(Vec<Option<i64>>),
    Hashes(Vec<RowHash>),
    Show(Option<Record>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Greeting {
    /// Each table has the columns that travel.
    pub tables: BTreeMap<String, BTreeSet<String>>,
    /// The source's time zone has this name, and these offsets in January and in July, in seconds.
    pub zone: String,
    pub offsets: [i32; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RowHash {
    pub table: String,
    pub key: String,
    pub hash: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    #[serde(flatten)]
    pub numbers: Numbers,
    /// These answer the last message's offers, in order. An offer that gets no answer was not taken.
    pub answers: Vec<Answer>,
    /// The other side is to look at all rows of these patients, which may travel again.
    pub recheck: Vec<String>,
    /// The other side is to compare all its rows.
    pub compare: bool,
    /// The sender has more to look at.
    pub more: bool,
    /// The sender has this many rows parked for the other side, and a child's counters stand at these numbers.
    pub parked: u64,
    pub counters: BTreeMap<String, i64>,
    pub offers: Vec<Offer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Offer {
    pub table: String,
    pub key: String,
    #[serde(flatten)]
    pub version: Version,
    pub body: Body,
    /// An admin has chosen this row over the receiver's, as long as that has this hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<i64>,
    /// All that the row refers to goes with it, so it is of no use to ask for more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_complete: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Body {
    Row(Record),
    Stub(Record),
    /// The sender believes that both have the row, whose common columns have this hash.
    Hash(i64),
    /// The sender lacks the row, and has no tombstone.
    Absent,
    Deleted,
    /// The row has moved to a patient who is not the site's.
    Moved,
    /// The row is a patient's own, and the patient was erased.
    Erased,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    /// Both have the same now, at this count.
    Agreed(i64),
    /// The receiver has a row of its own in the stub's place.
    Kept,
    /// The receiver wants the row whose hash it was sent.
    Wanted,
    /// The receiver's row is the newer, and it will offer that.
    Stale,
    /// There is nothing to do, and nothing to remember.
    Ignored,
    /// Both have changed the row, and the receiver's has this hash.
    Conflict(i64),
    Failed(Trouble),
}

/// A trouble names tables, columns and keys, and never a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(super) enum Trouble {
    #[error("its patient is not this site's, or is withheld")]
    Refused,
    #[error(
        "this person is here only as a relative or as staff. To make them this site's patient, register them for its location at the parent"
    )]
    NotTheSites,
    #[error("metadata goes only from the parent to the child")]
    DownOnly,
    #[error("the application keeps the row, or one that it refers to, locked")]
    Busy,
    #[error("the row is absent, but no delete was seen: `feedweir sync verify --repair` brings it back")]
    Vanished,
    #[error("it refers to {} {}, which is missing or is not this site's", brief(.0), brief(.1))]
    Needs(String, String),
    #[error("it cannot be deleted while a row of {} refers to it", brief(.0))]
    Referred(String),
    #[error("another row has the same value in a unique column: change one of them")]
    Clash,
    #[error("{}", cut(.0, 300))]
    Unfit(String),
}

pub(super) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(&serde_json::to_vec(value)?, zstd::DEFAULT_COMPRESSION_LEVEL)?)
}

pub(super) fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    let mut reader = zstd::Decoder::with_buffer(packed)?.take(SYNC_MESSAGE_BYTES as u64 + 1);
    reader.read_to_end(&mut json).context("it is not packed with zstd")?;
    ensure!(json.len() <= SYNC_MESSAGE_BYTES, "it unpacks to more than {} MiB", SYNC_MESSAGE_BYTES / MIB);
    Ok(json)
}

/// The error gives only the place, since the parser's words may quote a patient's data.
pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| anyhow::anyhow!("it is no message of sync, at character {}", error.column()))
}
