//! Defines what each type of sink has to provide.

use std::time::Duration;

use anyhow::Result;
use reqwest::StatusCode;

use super::Sink;
use crate::client::session::{HungUp, Session};
use crate::config::{Remote, Validation};
use crate::journal::Journal;
use crate::model::{Monitor, PassedOver};
use crate::publishing::{Outgoing, Reader};

/// No server limits a body to less than this.
const LARGE_BODY_BYTES: usize = 16 * 1024;

pub(crate) type BoxedConnection<'a> = Box<dyn SinkConnection + 'a>;

/// The configuration of each type of sink implements this trait.
#[async_trait::async_trait]
pub(crate) trait SinkType: Sync {
    /// Reports the problems that the types of the keys cannot catch. It does no I/O.
    fn validate(&self, _sink: &Sink, _validation: &mut Validation<'_>) {}

    /// Sinks that give the same name here run on the same node of a cluster.
    fn shared_lease(&self) -> Option<String> {
        None
    }

    /// Gives the HTTP server that takes each message as a request of its own, with the time that one may take.
    /// Such a sink can send several at once, on connections that share one session.
    fn server(&self) -> Option<(&Remote, Duration)> {
        None
    }

    /// Tries the destination for `check --connect`, and changes nothing there. It says what it has found.
    async fn try_connection(&self) -> Result<String> {
        Ok("it cannot be tried without sending an entry".into())
    }

    /// Makes the connection, which is not opened yet. `state` is what it last kept with the cursor.
    fn connection<'a>(&'a self, context: SinkContext<'a>, state: &[u8]) -> Result<BoxedConnection<'a>>;
}

#[derive(Clone, Copy)]
pub(crate) struct SinkContext<'a> {
    pub sink: &'a Sink,
    pub reads: &'a Reader,
    /// It leads to [`SinkType::server`].
    pub session: Option<&'a Session<'a>>,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
}

#[async_trait::async_trait]
pub(crate) trait SinkConnection: Send {
    /// Checks the connection, and opens it if need be. It is called at the start, so that a wrong
    /// password shows in `status` at once, again before each attempt, and now and then while idle.
    async fn connect(&mut self) -> Result<()> {
        Ok(())
    }

    /// The next attempt takes at most this many items.
    fn batch_size(&self) -> usize;

    /// Makes one attempt. The receipts that it adds belong to the items in their order, and items
    /// that get none are offered again. The receipts count even if it then fails or is cancelled.
    /// An error means that no item would have passed. Only a refusal with [`Blame::Item`] may be followed by more.
    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()>;

    /// A parked entry that is retried arrives after newer ones. If this is true, the newest entry of the
    /// same resource is then sent again, so that the destination does not end on the older change.
    fn needs_newest_last(&self) -> bool {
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
    /// Nothing had to be sent, which says nothing of the destination. With no reason, it has the item already.
    Unneeded(Option<PassedOver>),
    Refused(Refusal),
}

impl Receipt {
    /// Says whether no further receipt may follow this one.
    pub fn ends_attempt(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.blame != Blame::Item)
    }
}

pub(crate) struct Refusal {
    pub error: anyhow::Error,
    pub blame: Blame,
    /// If true, time may mend the fault, so the item is retried automatically once it is parked.
    pub is_timed: bool,
}

/// The item has never left.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unsendable(String);

/// A connection says whom a refusal points to, and the delivery loop applies one rule to all sinks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blame {
    /// The fault can only lie in the item, so it is parked at once.
    Item,
    /// Every item might be refused like this. It is parked only once a later one has passed.
    Unclear,
    /// The destination broke down over the item. The sink waits, until it passes or an admin parks it.
    Destination,
}

impl Blame {
    /// Returns `None` for a status that has nothing to do with what was sent.
    pub fn of_status(status: StatusCode) -> Option<Self> {
        match status.as_u16() {
            409 | 413 => Some(Self::Item),
            401..=408 | 410 | 415 | 421 | 423..=429 | 431 => None,
            400..=499 => Some(Self::Unclear),
            500 => Some(Self::Destination),
            _ => None,
        }
    }

    /// A server may hang up on a body that is too large for it, before its 413 can be read.
    pub fn of_failure(error: &anyhow::Error, body_bytes: usize) -> Option<Self> {
        (error.is::<HungUp>() && body_bytes > LARGE_BODY_BYTES).then_some(Self::Unclear)
    }

    /// Says why an item cannot be sent at all.
    pub fn unsendable(why: String) -> Receipt {
        Self::Item.receipt(Unsendable(why).into())
    }

    pub fn receipt(self, error: anyhow::Error) -> Receipt {
        Receipt::Refused(Refusal { error, blame: self, is_timed: false })
    }
}
