//! Standard output.

use std::io::Write;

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

pub(super) fn json(value: &impl serde::Serialize) {
    // JSON's own escapes stop at U+001F.
    let escape =
        |c: char| if c > '\n' && is_disruptive(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    line(serde_json::to_string_pretty(value).unwrap_or_default().chars().map(escape).collect::<String>());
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
