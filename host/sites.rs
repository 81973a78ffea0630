//! A site is a route and a client of one name, in a file of their own. This is what the `site` commands
//! and the console share.

mod child;
mod files;
mod tokens;
mod unplaced;
mod vet;

pub(crate) use child::ForChild;
pub(crate) use files::{NewSite, note_retirement, own_file, removal, rotation, tokens_in_use};
pub(crate) use tokens::former_tokens;
pub(crate) use unplaced::{Unplaced, unplaced};
pub(crate) use vet::vet;
