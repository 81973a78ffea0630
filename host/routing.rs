//! Turns events into entries.

mod check;
mod late;
mod memory;
mod plan;
mod probe;
mod router;
mod stage;
mod tally;

#[cfg(test)]
pub(crate) use check::publishable;
pub(crate) use memory::Memory;
pub(crate) use plan::{Plan, Use, automatic_builder_kind, uses};
pub(crate) use router::{Outcome, Router};
pub(crate) use stage::run;
