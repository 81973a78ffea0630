//! A site is a route and a client of one name, in a file of their own. This is what the `site` commands
//! and the router share.

mod files;
mod tokens;
mod unplaced;
mod vet;

pub(crate) use files::{NewSite, own_file, removal, rotation};
pub(crate) use tokens::former_tokens;
pub(crate) use unplaced::{Unplaced, unplaced};
pub(crate) use vet::vet;
