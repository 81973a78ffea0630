//! A site is a route and a client of one name, in a file of their own. This is what the `site` commands
//! and the router share.

mod files;
mod locations;
mod unplaced;
mod vet;

pub(crate) use files::{NewSite, removal, rotation};
pub(crate) use locations::location_faults;
pub(crate) use unplaced::{Unplaced, unplaced};
pub(crate) use vet::vet;
