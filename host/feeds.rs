//! The ways out on which the client asks.

pub(crate) mod atom;
pub(crate) mod cursor;
