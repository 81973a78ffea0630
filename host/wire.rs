//! Formats, and the HTTP client.

pub(crate) mod atom;
pub(crate) mod atom_page;
pub(crate) mod client;
pub(crate) mod cloudevents;
pub(crate) mod ferroehr;
pub(crate) mod json;
pub(crate) mod problem;
pub(crate) mod remote;
pub(crate) mod word;
pub(crate) mod xml;
