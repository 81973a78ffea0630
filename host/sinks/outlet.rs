//! All that one type of sink has to provide.

use anyhow::Result;

use crate::journal::Outgoing;
use crate::model::Entry;

pub(super) enum Verdict {
    /// The destination has confirmed it.
    Delivered,
    /// For its own sake, so it is parked and the others go on.
    Refused(String),
    /// The same, but time may mend it, so it is tried again unasked.
    Later(String),
}

/// An error that may be about one item or about all. Only another item can show which, so an item
/// that is parked already stays parked and holds nothing up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Doubtful(pub String);

pub(super) trait Outlet {
    /// Opens or connects, if that is needed. Gives what to keep with the cursor.
    async fn prepare(&mut self) -> Result<Vec<u8>>;

    /// How many items the next attempt takes.
    fn stride(&self) -> usize;

    /// One attempt. It adds a verdict for each item that is settled, from the first on, and the
    /// others are offered again. The verdicts count even if it then fails or is cancelled.
    async fn deliver(&mut self, items: &[Outgoing], verdicts: &mut Vec<Verdict>) -> Result<()>;

    /// Whether an entry that arrives late could undo a newer one of its resource.
    fn minds_order(&self, _late: &Entry) -> bool {
        true
    }

    /// What to keep with the cursor once the verdicts are in.
    fn state(&self) -> Vec<u8> {
        Vec::new()
    }
}
