//! Makes text from outside fit for a message.

use std::borrow::Cow;

/// Cuts a text to the length of a long identifier.
pub(crate) fn brief(text: &str) -> Cow<'_, str> {
    cut(text, 200)
}

pub(crate) fn cut(text: &str, bytes: usize) -> Cow<'_, str> {
    let start = &text[..text.floor_char_boundary(bytes)];
    if text.len() <= bytes { text.into() } else { format!("{start}…").into() }
}

/// Returns true if the character can start a line, steer a terminal or reorder the text around it.
pub(crate) fn is_disruptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, so that the text cannot start a line or steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_disruptive(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Returns the known word that is fewest edits away, with the number of edits.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let word = brief(word).to_lowercase();
    known.into_iter().map(|known| (strsim::osa_distance(&word, &brief(known).to_lowercase()), known)).min()
}

/// Returns a hint to end a message with: the nearest known word or, if none is near, all of them.
pub(crate) fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let near = nearest(word, known.iter().copied()).filter(|(edits, near)| *edits <= (near.len() / 2).max(2));
    let overlaps = |known: &&str| word.len() > 2 && (known.contains(word) || word.contains(*known));
    match near.map(|(_, near)| near).or_else(|| known.iter().copied().find(overlaps)) {
        Some(near) => format!(" (did you mean \"{near}\"?)"),
        None if known.is_empty() => String::new(),
        None => format!(" (known: {})", cut(&known.join(", "), 400)),
    }
}

/// Describes an error with its causes, leaving out each cause that the one before it already quotes.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text.push_str(if text.is_empty() { "" } else { ": " });
            text.push_str(&cause);
        }
    }
    // PostgreSQL names a line of its own source code, which a reader would look for in their file.
    let refusal = error.chain().find_map(|cause| cause.downcast_ref::<sqlx::Error>()?.as_database_error());
    match refusal.and_then(|refusal| refusal.try_downcast_ref::<sqlx::postgres::PgDatabaseError>()) {
        Some(refusal) => text.replace(&refusal.to_string(), refusal.message()),
        None => text,
    }
}

/// Lists items with commas between them.
pub(crate) fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Writes a number with its noun, as in "1 entry" and "2 entries".
pub(crate) fn count(number: impl TryInto<u64>, one: &str, many: &str) -> String {
    let number = number.try_into().unwrap_or_default();
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Writes a time span in its largest unit that leaves two or more.
pub(crate) fn roughly(seconds: f64) -> String {
    let units = [(86_400, "day", "days"), (3600, "hour", "hours"), (60, "minute", "minutes")];
    let fits = |(unit, ..): &(u64, _, _)| seconds as u64 >= 2 * unit;
    let (unit, one, many) = units.into_iter().find(fits).unwrap_or((1, "second", "seconds"));
    count(seconds as u64 / unit, one, many)
}

/// Lists the first few items, and counts the rest.
pub(crate) fn first_few(items: impl IntoIterator<Item: ToString>, few: usize) -> String {
    let mut items = items.into_iter();
    let first = listed(items.by_ref().take(few));
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Puts `NAME` where a message names the thing that it is of, so that the messages of many can be told to be the same.
pub(crate) fn without_name(message: &str, name: &str) -> String {
    let forms = [
        (format!("\"{name}\""), "\"NAME\""),
        (format!(" {name}`"), " NAME`"),
        (format!("/{name}."), "/NAME."),
    ];
    forms.iter().fold(message.to_owned(), |message, (own, any)| message.replace(own, any))
}
