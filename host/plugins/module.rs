//! A compiled plugin.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmtime::component::{Component, InstancePre, Linker};

use super::abi;
use super::instance::Host;
use crate::model::Role;

const MAGIC: &[u8] = b"\0asm";
/// The header of a core module; a component's differs after the magic.
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub(crate) struct Module {
    /// SHA-256 of the file, in hex.
    pub digest: String,
    pub roles: Vec<Role>,
    pub(super) linked: InstancePre<Host>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Module {
    pub(super) fn compile(linker: &Linker<Host>, wasm: &[u8], digest: String) -> Result<Self> {
        ensure!(!wasm.is_empty(), "it is empty");
        ensure!(wasm.starts_with(MAGIC), "it is not WebAssembly");
        let component = Component::from_binary(linker.engine(), &as_component(wasm)?)
            .map_err(anyhow::Error::from)
            .context("it is cut short or damaged")?;
        let exports =
            |role: &Role| component.get_export_index(None, abi::interface(*role).as_str()).is_some();
        let roles: Vec<Role> = Role::ALL.into_iter().filter(exports).collect();
        if roles.is_empty() {
            let about = component.component_type();
            let found: Vec<&str> = about.exports(linker.engine()).map(|(name, _)| name).take(5).collect();
            let found = if found.is_empty() { "nothing".into() } else { found.join(", ") };
            bail!(
                "it exports no filter, feed-builder or feed-writer of feedweir:plugin@1.0.0; it exports {found}"
            );
        }
        let linked = linker
            .instantiate_pre(&component)
            .map_err(anyhow::Error::from)
            .context("it imports something that feedweir does not give to plugins")?;
        Ok(Self { digest, roles, linked })
    }
}

fn as_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !wasm.starts_with(CORE_MODULE) {
        return Ok(wasm.into());
    }
    let wrap = || {
        wit_component::ComponentEncoder::default()
            .module(wasm)?
            .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
            .encode()
    };
    Ok(wrap().context("it is cut short, or a module that was not built against feedweir's WIT")?.into())
}
