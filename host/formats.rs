//! Writes and reads the formats that go over the wire.

pub(crate) mod atom;
pub(crate) mod atom_parser;
pub(crate) mod cloudevents;
pub(crate) mod dotted_name;
pub(crate) mod ferroehr;
pub(crate) mod json;
pub(crate) mod problem;
pub(crate) mod xml;
