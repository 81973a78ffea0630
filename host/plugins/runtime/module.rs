//! Compiles a plugin, and finds out which roles it has.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use wasmtime::component::{Component, InstancePre, Linker};

use super::abi;
use super::instance::Host;
use super::ticker::Ticker;
use crate::model::Role;
use crate::plugins::package::{as_component, check_magic};

pub(crate) struct Module {
    /// The digest is the file's SHA-256, in hex.
    pub digest: String,
    pub roles: Vec<Role>,
    pub(in crate::plugins) linked: InstancePre<Host>,
    pub(super) ticker: Arc<Ticker>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Module {
    pub(super) fn compile(
        linker: &Linker<Host>,
        ticker: Arc<Ticker>,
        wasm: &[u8],
        digest: String,
    ) -> Result<Self> {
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
            let wanted = "filter, feed-builder, feed-writer or processor of feedweir:plugin@1";
            bail!("it exports no {wanted}; it exports {found}");
        }
        let linked = linker.instantiate_pre(&component).map_err(anyhow::Error::from);
        let linked = linked.context("it imports something that feedweir does not give to plugins")?;
        Ok(Self { digest, roles, linked, ticker })
    }

    /// This much of the digest tells the module from any other that a router will meet.
    pub fn version(&self) -> &str {
        &self.digest[..12]
    }
}
