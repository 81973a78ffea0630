//! Makes components out of core modules, so that an author needs no tool but the compiler.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

use crate::model::Role;

pub(crate) const WIT: &str = include_str!("../../wit/plugin.wit");

const MAGIC: &[u8] = b"\0asm";
/// A core module starts with this header. A component's header differs after the magic.
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

/// Turns a compiler's output into a component of one role's world.
pub(crate) fn package(mut wasm: Vec<u8>, role: Role) -> Result<Vec<u8>> {
    check_magic(&wasm)?;
    if wasm.starts_with(CORE_MODULE) {
        let (exports, mut resolve) = (exports(&wasm)?, wit_parser::Resolve::new());
        let exports_one_with = |part: &str| exports.iter().any(|name| name.contains(part));
        // The WIT only grows, so a project of an earlier version differs in nothing but the number.
        let wit = if exports_one_with("@1.0.0#") { WIT.replace("@1.1.0", "@1.0.0") } else { WIT.into() };
        let optional = ["description"].into_iter().chain((role == Role::Filter).then_some("selector"));
        let optional = optional.filter(|name| exports_one_with(&format!("feedweir:plugin/{name}@")));
        let optional: String = optional.map(|name| format!("export {name};")).collect();
        let package = resolve
            .push_str("plugin.wit", &format!("{wit}\nworld built {{ include {role}-plugin; {optional} }}"))?;
        let world = resolve.select_world(&[package], Some("built"))?;
        embed_component_metadata(&mut wasm, &resolve, world, StringEncoding::UTF8)?;
    }
    as_component(&wasm).map(Cow::into_owned)
}

/// Names the world of a role that has every optional export.
pub(crate) fn described_world(role: Role) -> String {
    format!("described-{role}-plugin")
}

fn exports(module: &[u8]) -> Result<Vec<&str>> {
    for payload in wasmparser::Parser::new(0).parse_all(module) {
        if let wasmparser::Payload::ExportSection(exports) = payload? {
            return exports.into_iter().map(|export| Ok(export?.name)).collect();
        }
    }
    Ok(Vec::new())
}

pub(crate) fn check_magic(wasm: &[u8]) -> Result<()> {
    ensure!(!wasm.is_empty(), "it is empty");
    ensure!(wasm.starts_with(MAGIC), "it is not WebAssembly");
    Ok(())
}

/// A core module must carry its world, as wit-bindgen's do.
pub(crate) fn as_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !wasm.starts_with(CORE_MODULE) {
        return Ok(wasm.into());
    }
    // The encoder panics on a module that is cut short.
    wasmparser::validate(wasm)?;
    let encoder = ComponentEncoder::default().validate(true).module(wasm)?;
    let (name, adapter) = (WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER);
    Ok(encoder.adapter(name, adapter)?.encode()?.into())
}
