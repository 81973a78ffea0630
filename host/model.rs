//! Defines the types that all other modules share.

mod backfill;
mod confidential;
mod disclosure;
mod entry;
mod epoch;
mod event;
mod fault;
mod feed;
mod feed_position;
mod file_stamp;
mod hash;
pub(crate) mod ids;
pub(crate) mod limits;
mod mark;
mod message;
mod monitor;
mod parked;
mod passed_over;
mod secret;
pub(crate) mod selector;
mod stage;
pub(crate) mod status;
pub(crate) mod text;

#[path = "../plugin-sdk/rust/template.rs"]
pub(crate) mod template;

pub(crate) use backfill::{Backfill, BackfillState, FormerAnswers, Position};
pub(crate) use confidential::Confidential;
pub(crate) use disclosure::{Disclosure, IdHash, Recipient};
pub(crate) use entry::{Draft, ERASURE, Entry, InGroup, Tag};
pub(crate) use epoch::FeedEpoch;
pub(crate) use event::{
    Audience, ERASED, Envelope, Event, FromFeed, Link, Original, Seq, Time, Variant, Word, groups,
    retain_groups,
};
pub(crate) use fault::{Fault, Trace};
pub(crate) use feed::Feed;
pub(crate) use feed_position::{FeedPosition, ServedPage};
pub(crate) use file_stamp::FileStamp;
pub(crate) use hash::hash;
pub(crate) use ids::Names;
pub(crate) use mark::{Mark, Marking};
pub(crate) use message::{Message, Reply, Server};
pub(crate) use monitor::{Monitor, RetryAfter, RouteCounts, count_unrouted};
pub(crate) use parked::{About, Parking};
pub(crate) use passed_over::PassedOver;
pub(crate) use secret::{Secret, TokenHash};
pub(crate) use selector::Selector;
pub(crate) use stage::{Role, StageId, StageKind, Subscriber};
pub(crate) use status::{State, Usage};
