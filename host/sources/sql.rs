//! A transactional outbox, or Bahmni's `event_records`, in PostgreSQL, MySQL, MariaDB or SQLite.

mod capture;
mod connection;
mod dialect;
mod drain;
mod floor;
pub(crate) mod install;
mod layout;
mod outbox;
mod recorder;
mod records;
mod records_table;
mod row;
mod undeleted;

pub(crate) use capture::discover;
pub(super) use drain::drain;
pub(super) use records::follow;
