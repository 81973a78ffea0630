//! Keeps the status to one screen: what needs attention comes first, and what repeats is said once.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::cli::print::{self, Row};
use crate::model::text::{first_few, listed, without_name};

/// A status that fits into this many lines is shown whole.
const SCREEN: usize = 36;
/// So many that are alike still get a line each.
const MOST_UNFOLDED: usize = 3;
const MOST_NOTES: usize = 3;
/// Those that need attention get this many of a folded status's lines.
const URGENT_LINES: usize = 22;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Urgency {
    Fault,
    Warning,
    None,
}

/// A line is of one part of the router, or of several that are alike.
pub(super) struct Line {
    kind: &'static str,
    name: String,
    state: String,
    /// The figures of several parts add up.
    pub figures: Vec<(&'static str, u64)>,
    details: String,
    /// Parts are alike only if these are, but for their own names.
    pub notes: Vec<String>,
    /// These are left out where parts are shown together.
    pub asides: Vec<String>,
    pub unrouted: BTreeMap<String, u64>,
    pub urgency: Urgency,
}

impl Line {
    pub fn new(
        kind: &'static str,
        name: &str,
        state: impl ToString,
        details: String,
        error: &Option<String>,
    ) -> Self {
        Self {
            kind,
            name: name.into(),
            state: state.to_string(),
            figures: Vec::new(),
            details,
            notes: error.iter().flat_map(|error| error.lines()).map(String::from).collect(),
            asides: Vec::new(),
            unrouted: BTreeMap::new(),
            urgency: if error.is_some() { Urgency::Fault } else { Urgency::None },
        }
    }

    pub fn warn(&mut self, warnings: impl Iterator<Item = String>) {
        for warning in warnings {
            self.notes.push(warning);
            self.urgency = self.urgency.min(Urgency::Warning);
        }
    }

    fn notes_without_name(&self) -> Vec<String> {
        self.notes.iter().map(|note| without_name(note, &self.name)).collect()
    }

    fn of_several(alike: &[Self]) -> Self {
        let (first, mut figures, mut unrouted) = (&alike[0], IndexMap::new(), BTreeMap::new());
        for line in alike {
            line.figures.iter().for_each(|(what, count)| *figures.entry(*what).or_default() += count);
            for (kind, count) in &line.unrouted {
                unrouted
                    .entry(kind.clone())
                    .and_modify(|most: &mut u64| *most = *count.max(most))
                    .or_insert(*count);
            }
        }
        let names = first_few(alike.iter().map(|line| &line.name), 5);
        Self {
            name: format!("({})", alike.len()),
            state: first.state.clone(),
            figures: figures.into_iter().collect(),
            details: String::new(),
            notes: (first.urgency != Urgency::None)
                .then_some(names)
                .into_iter()
                .chain(first.notes_without_name())
                .collect(),
            asides: Vec::new(),
            unrouted,
            ..*first
        }
    }

    fn row(&self, is_brief: bool) -> Row<4> {
        let figures = self.figures.iter().map(|(what, count)| format!("{what} {count}"));
        let details = listed(figures.chain((!self.details.is_empty()).then(|| self.details.clone())));
        let mut notes = [&self.notes[..], &self.asides].concat();
        let unrouted = self.unrouted.iter().map(|(kind, count)| format!("{kind}: {count}"));
        if is_brief {
            if notes.len() > MOST_NOTES + 1 {
                let more = notes.split_off(MOST_NOTES).len();
                notes.push(format!("and {more} more lines"));
            }
            notes.extend(
                (!self.unrouted.is_empty())
                    .then(|| format!("no enabled feed for {}", first_few(unrouted, 2))),
            );
        } else {
            notes.extend(unrouted.map(|kind| format!("no enabled feed for {kind}")));
        }
        ([self.kind.into(), self.name.clone(), self.state.clone(), details], notes)
    }
}

fn height((_, notes): &Row<4>) -> usize {
    1 + notes.len()
}

pub(super) fn show(mut lines: Vec<Line>, shows_all: bool) {
    const HEAD: [&str; 4] = ["", "NAME", "STATE", ""];
    lines.sort_by_key(|line| line.urgency);
    let whole = Vec::from_iter(lines.iter().map(|line| line.row(false)));
    if shows_all || whole.iter().map(height).sum::<usize>() < SCREEN {
        return print::table(HEAD, whole);
    }
    let mut groups = IndexMap::<_, Vec<Line>>::new();
    for line in lines {
        groups
            .entry((line.urgency, line.kind, line.state.clone(), line.notes_without_name()))
            .or_default()
            .push(line);
    }
    let (mut rows, mut room, mut left_out) = (Vec::new(), URGENT_LINES, 0);
    for ((urgency, ..), alike) in groups {
        let own = match alike.len() {
            ..=MOST_UNFOLDED => Vec::from_iter(alike.iter().map(|line| line.row(true))),
            _ => vec![Line::of_several(&alike).row(true)],
        };
        let needed = if urgency == Urgency::None { 0 } else { own.iter().map(height).sum() };
        match room.checked_sub(needed) {
            Some(rest) => {
                room = rest;
                rows.extend(own);
            }
            None => left_out += alike.len(),
        }
    }
    print::table(HEAD, rows);
    let more = if left_out > 0 { format!("{left_out} more need attention. ") } else { String::new() };
    print::line(format!(
        "\n{more}`status --all` shows each by itself, and `status --check` what needs attention."
    ));
}
