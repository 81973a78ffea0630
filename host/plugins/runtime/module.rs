//! Compiles a plugin, and finds out which roles it has.

use anyhow::{Context, Result, bail};
use wasmtime::component::{Component, InstancePre, Linker};

use super::abi;
use super::instance::Host;
use crate::model::Role;
use crate::plugins::package::{as_component, check_magic};

pub(crate) struct Module {
    /// The digest is the file's SHA-256, in hex.
    pub digest: String,
    pub roles: Vec<Role>,
    pub(in crate::plugins) linked: InstancePre<Host>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Module {
    pub(in crate::plugins) fn compile(linker: &Linker<Host>, wasm: &[u8], digest: String) -> Result<Self> {
        check_magic(wasm)?;
        let wasm = as_component(wasm)
            .context("it is cut short, or a module that was not built against feedweir's WIT")?;
        let component = Component::from_binary(linker.engine(), &wasm).map_err(anyhow::Error::from);
        let component = component.context("it is cut short or damaged")?;
        let exports =
            |role: &Role| component.get_export_index(None, abi::interface(*role).as_str()).is_some();
        let roles: Vec<Role> = Role::ALL.into_iter().filter(exports).collect();
        if roles.is_empty() {
            let signature = component.component_type();
            let found: Vec<&str> = signature.exports(linker.engine()).map(|(name, _)| name).take(5).collect();
            let found = if found.is_empty() { "nothing".into() } else { found.join(", ") };
            let wanted = "filter, feed-builder or feed-writer of feedweir:plugin@1.0.0";
            bail!("it exports no {wanted}; it exports {found}");
        }
        let linked = linker.instantiate_pre(&component).map_err(anyhow::Error::from);
        let linked = linked.context("it imports something that feedweir does not give to plugins")?;
        Ok(Self { digest, roles, linked })
    }
}
