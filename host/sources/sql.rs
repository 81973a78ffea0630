//! Reads a transactional outbox in PostgreSQL, MySQL, MariaDB or SQLite.

pub(super) mod capture;
mod config;
pub(super) mod connection;
pub(super) mod dialect;
pub(super) mod drain;
mod floor;
pub(crate) mod install;
mod layout;
mod outbox;
mod recorder;
pub(super) mod row;
mod undeleted;

pub(crate) use capture::discover;
pub(crate) use config::{DatabaseAccess, Field, SqlSource};
