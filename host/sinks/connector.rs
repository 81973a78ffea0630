//! Defines what each type of sink has to provide.

use anyhow::Result;

use super::Sink;
use crate::config::Validation;
use crate::journal::Journal;
use crate::model::{Entry, Monitor};
use crate::publishing::{Outgoing, Reader};

pub(crate) type BoxedConnection<'a> = Box<dyn SinkConnection + 'a>;

/// The configuration of each type of sink implements this trait.
pub(crate) trait SinkType: Sync {
    /// Reports the problems that the types of the keys cannot catch. It does no I/O.
    fn validate(&self, _sink: &Sink, _validation: &mut Validation<'_>) {}

    /// Sinks that give the same name here run on the same node of a cluster.
    fn shared_lease(&self) -> Option<String> {
        None
    }

    /// Makes the connection, which is not opened yet. `state` is what it last kept with the cursor.
    fn connection<'a>(&'a self, context: SinkContext<'a>, state: &[u8]) -> Result<BoxedConnection<'a>>;
}

#[derive(Clone, Copy)]
pub(crate) struct SinkContext<'a> {
    pub reads: &'a Reader,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
}

#[async_trait::async_trait]
pub(crate) trait SinkConnection: Send {
    /// Checks the connection, and opens it if need be. It is called at the start, so that a wrong
    /// password shows in `status` at once, and again before each attempt.
    async fn connect(&mut self) -> Result<()> {
        Ok(())
    }

    /// The next attempt takes at most this many items.
    fn batch_size(&self) -> usize;

    /// Makes one attempt. The receipts that it adds belong to the items in their order, and items
    /// that get none are offered again. The receipts count even if it then fails or is cancelled.
    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()>;

    /// A parked entry that is retried arrives after newer ones. If this is true, the newest entry of the
    /// same resource is then sent again, so that the destination does not end on the older change.
    fn needs_newest_last(&self, _late: &Entry) -> bool {
        true
    }

    /// Gives what is to be saved with the cursor, after `connect` and after each attempt.
    fn state(&self) -> Vec<u8> {
        Vec::new()
    }
}

pub(crate) enum Receipt {
    /// The destination has confirmed the item.
    Delivered,
    /// The fault lies in the item itself, so it is parked and the others go on.
    Refused(String),
    /// The item is parked too, but time may mend the fault, so it is retried automatically.
    Later(String),
}

/// `deliver` fails with this when a refusal may be the item's fault or the destination's. A new item
/// then waits, as after any error. A retried item goes back among the parked, and holds nothing up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct AmbiguousRefusal(pub String);
