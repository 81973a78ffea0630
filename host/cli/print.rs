//! Standard output.

use std::io::Write;

use serde_json::Value;

use crate::model::text::printable;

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
    line(format!("{value:#}"));
}

/// A member of a reply, for a table.
pub(super) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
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
