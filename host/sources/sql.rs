//! Reads a transactional outbox in PostgreSQL, MySQL, MariaDB or SQLite.
//!
//! Start at `drain`, the loop that reads, commits and deletes. It reads through `outbox`, whose columns
//! `layout` finds, and `recorder` takes the rows into the journal. `undeleted` keeps a row from being
//! recorded twice, and `floor` keeps reads on PostgreSQL quick. `capture` fills the outbox with triggers.
//! `install` sets the database up, once `trials` and `hazards` have found nothing wrong with it.

mod advice;
pub(super) mod capture;
mod config;
pub(crate) mod connection;
pub(crate) mod dialect;
pub(super) mod drain;
mod floor;
mod hazards;
pub(crate) mod install;
mod layout;
mod outbox;
pub(crate) mod pace;
mod recorder;
pub(super) mod row;
mod second_connection;
mod trials;
mod undeleted;

pub(crate) use capture::rules::{Capture, Rule};
pub(crate) use capture::{census::Census, describer::Describer, discover, tree::label};
pub(crate) use config::{DatabaseAccess, Field, SqlSource};
