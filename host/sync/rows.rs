//! Reads and writes the application's rows as records, in which every reference is a uuid.
//!
//! It knows nothing of peers. Every table and column name in its SQL comes from the `catalogue`.

mod catalogue;
mod db;
mod describe;
mod read;
mod record;
mod remove;
mod statements;
mod walk;
mod write;

pub(super) use catalogue::{Catalogue, Class, Table};
pub(super) use db::Db;
pub(super) use describe::cells;
pub(super) use read::Stored;
pub(super) use record::{Record, RowKey};
pub(super) use walk::PatientWalk;
pub(super) use write::Change;
