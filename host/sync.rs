//! Copies rows between a parent's database and its children's, by their uuids.
//!
//! Start at `agreement`, which has the rules, and `wire`, which has the messages. `exchange` takes one side's turn, with
//! `rows` for the application's tables and `ledger` for what was agreed. `child` makes the requests, and `parent` answers them.

mod admin;
mod agreement;
mod child;
mod config;
mod counters;
mod exchange;
mod greeting;
mod ledger;
mod link;
mod parent;
mod refresh;
mod rows;
mod store;
mod trials;
mod verify;
mod wire;

pub(crate) use admin::{ColumnDifference, Keep};
pub(crate) use child::Child;
pub(crate) use config::{SyncConfig, syncable};
pub(crate) use ledger::{create_statements, install};
pub(crate) use parent::{Sites, Visit};
pub(crate) use refresh::run as refresh;
pub(crate) use store::Stores;
pub(crate) use verify::{Difference, REPAIRS_AT_ONCE, Verified, VerifyFrom};
pub(crate) use wire::MEDIA_TYPE;
