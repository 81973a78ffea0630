//! Puts a call's failure into words, with the calls that were under way.

use wasmtime::{Trap, WasmBacktrace};

use super::instance::result_bytes;
use super::memory_limit::OutOfMemory;
use super::output::Flood;
use crate::config::Settings;
use crate::model::Role;
use crate::model::limits::MIB;
use crate::model::text::{brief, causes, cut};

/// An error that a plugin wrote is cut to this length.
const MESSAGE_BYTES: usize = 1000;
const MOST_CALLS: usize = 20;
/// An SDK ends an error with its stack, and starts each call with this.
const CALL: &str = "\n    at ";
/// Functions with these names belong to a language's runtime, to an SDK or to the bindings.
const NOT_THE_AUTHORS: [&str; 9] =
    ["std::", "core::", "alloc::", "feedweir_plugin::", "wit_bindgen", "rust_", "__", "abi_", "cabi_"];

pub(super) struct Failure {
    pub why: String,
    pub stack: Vec<String>,
    /// The plugin gave no answer, and its instance is of no further use.
    pub is_breakdown: bool,
}

/// Hides the secrets in a text of a plugin's, and cuts it to length.
pub(super) fn sanitise(text: &str, settings: &Settings) -> String {
    cut(&settings.redact(text), MESSAGE_BYTES).into_owned()
}

/// Splits an error that a plugin has answered with into its message and its stack.
pub(crate) fn message_and_stack(error: &str) -> (&str, Vec<String>) {
    let mut parts = error.split(CALL);
    let message = parts.next().unwrap_or_default();
    (message, parts.take(MOST_CALLS).map(|call| brief(call).into_owned()).collect())
}

impl Failure {
    /// The plugin has answered with this error.
    pub fn refused(error: &str, settings: &Settings) -> Self {
        let error = settings.redact(error);
        let (message, stack) = message_and_stack(&error);
        Self { why: cut(message, MESSAGE_BYTES).into_owned(), stack, is_breakdown: false }
    }

    pub fn breakdown(why: String) -> Self {
        Self { why, stack: Vec::new(), is_breakdown: true }
    }

    /// `last_line` is the last that the plugin logged in the call.
    pub fn of_error(error: wasmtime::Error, last_line: Option<String>, role: Role) -> Self {
        let frames = error.downcast_ref::<WasmBacktrace>().into_iter().flat_map(WasmBacktrace::frames);
        let mut stack: Vec<String> = frames.filter_map(|frame| authors_name(frame.func_name()?)).collect();
        stack.dedup();
        stack.truncate(MOST_CALLS);
        Self { stack, ..Self::breakdown(explain(error, last_line, role)) }
    }
}

fn authors_name(symbol: &str) -> Option<String> {
    let name = format!("{:#}", rustc_demangle::demangle(symbol));
    // A compiler often folds the author's function into the export, such as `feedweir:plugin/filter@1.1.0#evaluate`.
    let name = name.strip_prefix("feedweir:plugin/").and_then(|rest| rest.split('#').nth(1)).unwrap_or(&name);
    let is_foreign = NOT_THE_AUTHORS.iter().any(|start| name.trim_start_matches('<').starts_with(start));
    (!is_foreign).then(|| brief(name).into_owned())
}

fn explain(error: wasmtime::Error, last_line: Option<String>, role: Role) -> String {
    let panic = last_line.as_ref().and_then(|line| line.strip_prefix("panicked at ")?.split_once(":\n"));
    let last_log = last_line.as_ref().map(|line| format!("; it last logged: {line}")).unwrap_or_default();
    match (error.downcast_ref(), panic) {
        (Some(Trap::StackOverflow), _) => "it overflowed its stack: the recursion is too deep".into(),
        (Some(Trap::UnreachableCodeReached), Some((place, message))) => {
            format!("{message} (a panic at {place})")
        }
        (Some(trap), _) => {
            format!("it trapped ({}){last_log}", trap.to_string().trim_start_matches("wasm trap: "))
        }
        _ if error.is::<OutOfMemory>() || error.is::<Flood>() => error.root_cause().to_string(),
        _ if error.root_cause().to_string().contains("fuel") => {
            format!("its result is larger than the limit of {} MiB", result_bytes(role) / MIB)
        }
        _ => format!("{}{last_log}", cut(&causes(&error.into()), MESSAGE_BYTES)),
    }
}
