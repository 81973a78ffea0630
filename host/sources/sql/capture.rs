//! Does the job of a Hibernate interceptor in the database.
//!
//! A trigger copies columns of the changed row and reads nothing else: a sub-select in a trigger
//! takes locks, and deadlocks the application. The rest is looked up after the commit.

pub(super) mod backfill;
mod discover;
pub(super) mod lookups;
pub(super) mod schema;
pub(super) mod triggers;
pub(super) mod walk;

pub(crate) use discover::discover;
