//! Publishing stands between the stages and the entry log. It knows the formats, which the journal does not.

mod outgoing;
mod publication;
mod reader;

pub(crate) use outgoing::{Outgoing, ParkedOutgoing};
pub(crate) use publication::Publication;
pub(crate) use reader::{Format, Reader};
