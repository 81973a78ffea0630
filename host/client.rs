//! Holds the HTTP clients: one for other people's servers, and one for the router on this machine.

pub(crate) mod local;
mod reason;
pub(crate) mod session;
