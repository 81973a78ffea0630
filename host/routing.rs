//! Turns events into entries.

mod commit;
mod dispatcher;
mod late;
mod pending_commit;
mod plan;
mod probe;
mod publishable;
mod route_run;
mod router;
mod selection;
mod stage;
mod state;
mod tail;

pub(crate) use dispatcher::{Dispatcher, Index};
pub(crate) use plan::{Plan, Use, automatic_builder_kind, uses};
pub(crate) use publishable::publishable;
pub(crate) use router::{Outcome, Router, feed_rule};
pub(crate) use stage::run;
pub(crate) use state::{PluginVersions, RouteState};
pub(crate) use tail::{Tail, TailLine, Told};
