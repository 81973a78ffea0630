//! Writes lines, tables and JSON to standard output.

use std::io::Write;

use crate::model::text::{is_disruptive, printable};

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints the value as JSON if `--json` was given, and otherwise with `as_text`.
    pub fn print<T: serde::Serialize>(self, value: &T, as_text: impl FnOnce(&T)) {
        if self.json { json(value) } else { as_text(value) }
    }
}

/// Prints a line. Unlike `println!`, it does not panic when a reader such as `head` has gone away.
pub(super) fn line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Prints a line with two spaces for each level of `depth`, and with control characters spelled out.
pub(super) fn indented(depth: usize, text: &str) {
    line(format!("{}{}", "  ".repeat(depth), printable(text)));
}

pub(super) fn json(value: &impl serde::Serialize) {
    line(safe_json(&serde_json::to_string_pretty(value).unwrap_or_default()));
}

/// Escapes what could steer a terminal, since JSON's own escapes stop at U+001F.
pub(super) fn safe_json(json: &str) -> String {
    let escape =
        |c: char| if c > '\n' && is_disruptive(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}

/// A row has its cells, and any notes to go under it.
pub(super) type Row<const N: usize> = ([String; N], Vec<String>);

pub(super) fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = Row<N>>) {
    let rows = [(head.map(String::from), Vec::new())].into_iter().chain(rows);
    let rows: Vec<Row<N>> = rows.map(|(cells, notes)| (cells.map(|cell| printable(&cell)), notes)).collect();
    let width = |column: usize| rows.iter().map(|(cells, _)| cells[column].chars().count()).max();
    let widths: Vec<usize> = (0..N).filter_map(width).collect();
    for (cells, notes) in &rows {
        let padded: Vec<String> =
            cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(padded.join("  ").trim_end());
        notes.iter().for_each(|note| indented(2, note));
    }
}

/// Quotes a path or a name, if need be, as one word of a shell command that the user is told to run.
pub(super) fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Returns the name by which the user called this program.
pub(super) fn program() -> String {
    shell_word(&std::env::args_os().next().unwrap_or_else(|| "feedweir".into()).to_string_lossy())
}
