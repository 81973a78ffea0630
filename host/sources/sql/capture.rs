//! Does the job of a Hibernate interceptor in the database.
//!
//! A trigger copies columns of the changed row and reads nothing else: a sub-select in a trigger
//! takes locks, and deadlocks the application. The rest is looked up after the commit.

pub(crate) mod backfill;
pub(crate) mod census;
pub(crate) mod describer;
mod discover;
pub(crate) mod expressions;
pub(crate) mod installed;
pub(crate) mod lookups;
pub(crate) mod moves;
mod presets;
pub(crate) mod rules;
pub(crate) mod schema;
pub(crate) mod sync_rule;
pub(crate) mod tree;
pub(crate) mod triggers;
pub(crate) mod variants;
pub(crate) mod walk;

pub(crate) use discover::discover;
