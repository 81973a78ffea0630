//! Standard output.

use std::io::Write;

use serde_json::Value;

pub(super) use crate::model::status::cell;
use crate::model::text::{is_disruptive, printable};

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Unlike `println!`, it does not mind a reader such as `head` that has gone away.
pub(super) fn line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub(super) fn json(value: &Value) {
    // JSON's own escapes stop at U+001F.
    let escape =
        |c: char| if c > '\n' && is_disruptive(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    line(format!("{value:#}").chars().map(escape).collect::<String>());
}

/// Rows in columns, each with any notes under it.
pub(super) fn table(rows: &[(Vec<String>, Vec<String>)]) {
    let rows: Vec<(Vec<String>, _)> = rows
        .iter()
        .map(|(cells, notes)| (cells.iter().map(|cell| printable(cell)).collect(), notes))
        .collect();
    let width = |column: usize| {
        rows.iter().filter_map(|(cells, _)| cells.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for (cells, notes) in &rows {
        let padded: Vec<String> =
            cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(padded.join("  ").trim_end());
        notes.iter().for_each(|note| line(format!("    {}", printable(note))));
    }
}

/// A path or a name as one word of a shell command that the user is told to run.
pub(super) fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The program, as the user called it.
pub(super) fn program() -> String {
    shell_word(&std::env::args_os().next().unwrap_or_else(|| "feedweir".into()).to_string_lossy())
}
