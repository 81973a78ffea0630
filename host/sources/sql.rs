//! A transactional outbox in PostgreSQL, MySQL, MariaDB or SQLite.

mod connection;
mod dialect;
mod drain;
pub(crate) mod install;
mod layout;
mod outbox;
mod row;
mod undeleted;

pub(super) use drain::drain;
