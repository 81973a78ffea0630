//! Small filters, made with the stock tools from `wit/` alone.

use sha2::{Digest, Sha256};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

pub fn digest(wasm: &[u8]) -> String {
    hex::encode(Sha256::digest(wasm))
}

/// Keeps every event, with this tag.
pub fn tagging(tag: &str) -> Vec<u8> {
    filter(tag, "", "")
}

/// This is what a compiler gives for a project that has this version of the WIT.
pub fn core_module(version: &str, tag: &str, items: &str, body: &str) -> Vec<u8> {
    let length = tag.len();
    wat::parse_str(format!(
        r#"(module
          (memory (export "memory") 1)
          (global $free (mut i32) (i32.const 1024))
          (data (i32.const 64) "{tag}")
          {items}
          (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
            (global.get $free)
            (global.set $free (i32.and (i32.add (global.get $free) (i32.add (local.get 3) (i32.const 8))) (i32.const -8))))
          (func (export "feedweir:plugin/filter@{version}#configure") (param i32 i32) (result i32) (i32.const 0))
          (func (export "feedweir:plugin/filter@{version}#evaluate") (param i32) (result i32)
            (global.set $free (i32.const 1024))
            {body}
            ;; ok(keep([tag])) at 16, its list at 32
            (i32.store (i32.const 24) (i32.const 32)) (i32.store (i32.const 28) (i32.const 1))
            (i32.store (i32.const 32) (i32.const 64)) (i32.store (i32.const 36) (i32.const {length}))
            (i32.const 16)))"#
    ))
    .unwrap()
}

/// `items` go into the module, and `body` runs for each event.
pub fn filter(tag: &str, items: &str, body: &str) -> Vec<u8> {
    let mut module = core_module("1.1.0", tag, items, body);
    let mut resolve = wit_parser::Resolve::new();
    let (package, _) = resolve.push_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/wit")).unwrap();
    let world = resolve.select_world(&[package], Some("filter-plugin")).unwrap();
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8).unwrap();
    ComponentEncoder::default().module(&module).unwrap().encode().unwrap()
}

/// The same plugin, in a file of exactly this size.
pub fn padded(mut wasm: Vec<u8>, size: usize) -> Vec<u8> {
    let section = size - wasm.len() - 6;
    wasm.push(0);
    wasm.extend((0..5).map(|index| (section >> (7 * index)) as u8 & 0x7f | if index < 4 { 0x80 } else { 0 }));
    wasm.resize(size, 0);
    wasm
}
