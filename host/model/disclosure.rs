//! Says who got whose data. The serialised forms are part of the journal's format, and cannot gain fields.

use serde::{Deserialize, Serialize};

use super::StageId;

/// This is 56 bits of an id's keyed hash. Among a billion others, it meets its like once in 70 million searches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct IdHash(pub i64);

impl From<u64> for IdHash {
    fn from(hash: u64) -> Self {
        Self((hash >> 8).cast_signed())
    }
}

impl IdHash {
    /// Gives the hash under which the id's tombstones are recorded.
    pub fn of_tombstone(self) -> Self {
        Self(self.0 ^ 1 << 55)
    }

    /// Gives the hash under which the deletions that have outlasted the id's erasure are recorded.
    pub fn of_deletion(self) -> Self {
        Self(self.0 ^ 1 << 54)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Recipient {
    /// This is an Atom client's name, [`Self::ANYONE`], or such as `sink:lab`, `reader:lab` and `sync:ahero`.
    pub to: String,
    /// This client asked for a reader's entries.
    pub client: Option<String>,
    pub route: String,
}

impl Recipient {
    pub const ANYONE: &str = "anyone";

    pub fn of_feed(client: &str, route: &str) -> Self {
        Self { to: client.into(), client: None, route: route.into() }
    }

    pub fn of_stage(stage: &StageId, route: &str) -> Self {
        Self::of_feed(&stage.in_full(), route)
    }

    /// Stands for no one, in a record that says only that the route had published the entries.
    pub fn nobody(route: &str) -> Self {
        Self::of_feed("", route)
    }

    pub fn is_nobody(&self) -> bool {
        self.to.is_empty()
    }
}

/// One reply, or one attempt to deliver, has carried entries or rows with these ids.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Disclosure {
    pub recipient: Recipient,
    /// The time is in microseconds since 1970.
    pub at: i64,
    /// If false, they may never have arrived, or never have left.
    pub is_sure: bool,
    /// An id comes once for each entry that has it.
    pub ids: Vec<IdHash>,
}
