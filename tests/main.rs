//! Drives the real executable. Tests that need a server or a tool are ignored; `tests/run` sets
//! those up and runs them too.

#[macro_use]
mod support;

mod access;
mod api;
mod atom;
mod atom_source;
mod authoring;
mod brokers;
mod bundled;
mod capture;
mod catchments;
mod change_events;
mod cluster;
mod columns;
mod configuration;
mod console;
mod crashes;
mod demo;
mod erasure;
mod event_records;
mod explain;
mod faults;
mod ferroehr;
mod file_sink;
mod hazards;
mod holds;
mod ids;
mod includes;
mod journal;
mod key_reference;
mod manual;
mod many_routes;
mod metrics;
mod openmrs;
mod outbox;
mod parking;
mod preview;
mod readers;
mod refusals;
mod reload;
mod routing;
mod sandbox;
mod selectors;
mod sites;
mod starters;
mod starvation;
mod sync;
mod transactions;
mod triggers;
mod visits;
mod warnings;
mod webhooks;
