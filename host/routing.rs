//! Turns events into entries.

mod late;
mod pending_commit;
mod plan;
mod probe;
mod publishable;
mod router;
mod stage;
mod state;

pub(crate) use plan::{Plan, Use, automatic_builder_kind, uses};
pub(crate) use router::{Outcome, Router};
pub(crate) use stage::run;
pub(crate) use state::RouteState;
