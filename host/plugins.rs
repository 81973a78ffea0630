//! Runs plugins. Nothing outside this module knows of wasmtime.

mod package;

/// These modules find out which plugins there are.
mod registry {
    pub mod bundled;
    pub mod files;
    pub mod versions;
}
/// These modules compile plugins, and call them in their sandbox.
mod runtime {
    pub mod abi;
    pub mod engine;
    pub mod failure;
    pub mod instance;
    pub mod memory_limit;
    pub mod module;
    pub mod output;
    pub mod own_time;
    pub mod processing;
    pub mod runner;
    pub mod ticker;
    pub mod user_cache;
}

use std::sync::Arc;

pub(crate) use package::{WIT, described_world, package};
pub(crate) use registry::bundled::Bundled;
pub(crate) use registry::files::{Origin, digest, find, name_of_file};
pub(crate) use registry::versions::{KeptVersion, Versions, replace_file};
pub(crate) use runtime::failure::message_and_stack;
pub(crate) use runtime::own_time::time_on_this_thread;
pub(crate) use runtime::processing::Lookup;
pub(crate) use runtime::runner::{Description, Runner, Selecting, Step};
pub(crate) use runtime::user_cache::user_cache;
pub(crate) use runtime::{abi::FilterVerdict, engine::Runtime, module::Module};

use crate::config::{Sandbox, Settings};
use crate::model::Role;

/// A plugin is a module in one role, with the name, the settings and the limits that a route gives it.
#[derive(Clone, PartialEq)]
pub(crate) struct Plugin {
    pub name: String,
    pub role: Role,
    pub module: Arc<Module>,
    pub settings: Settings,
    pub sandbox: Sandbox,
}

impl Eq for Plugin {}

/// Routes mostly differ in their settings, so those are what the hash is of.
impl std::hash::Hash for Plugin {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.settings.hash(state);
    }
}

impl std::fmt::Display for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} \"{}\"", self.role, self.name)
    }
}
