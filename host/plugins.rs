//! Runs plugins. Nothing outside this module knows of wasmtime.

mod abi;
mod bundled;
mod files;
mod instance;
mod limiter;
mod module;
mod output;
mod package;
mod runner;
mod runtime;

use std::sync::Arc;

pub(crate) use bundled::Bundled;
pub(crate) use files::{Origin, find};
pub(crate) use module::Module;
pub(crate) use package::{WIT, package};
pub(crate) use runner::{Runner, Step, Verdict};
pub(crate) use runtime::Runtime;

use crate::config::{Sandbox, Settings};
use crate::model::Role;

/// A module in one role, under the name and with the settings and limits that a route gives it.
#[derive(Clone, PartialEq)]
pub(crate) struct Plugin {
    pub name: String,
    pub role: Role,
    pub module: Arc<Module>,
    pub settings: Settings,
    pub sandbox: Sandbox,
}

impl std::fmt::Display for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} \"{}\"", self.role, self.name)
    }
}
