//! Finds the routes whose selectors may select an event, without asking each.
//!
//! Each clause is filed under one of its tests, and there under a rare piece of text from each pattern.
//! One search through a field's value then finds the few clauses that are worth checking.

use std::collections::HashMap;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use indexmap::IndexMap;

use crate::model::selector::{Field, Pattern, Test};
use crate::model::{Event, Selector};

/// Whether a field is there at all tells few events apart, so it counts as a text that so many clauses share.
const COST_WITHOUT_TEXT: usize = 1000;

pub(crate) struct Index {
    /// These routes have no selector that leaves anything out.
    always: Vec<usize>,
    /// Each different clause comes with the routes that have it.
    clauses: Vec<(Vec<Test>, Vec<usize>)>,
    fields: Vec<FieldIndex>,
}

/// The numbers here are places in the index's `clauses`.
struct FieldIndex {
    field: Field,
    if_absent: Vec<usize>,
    if_present: Vec<usize>,
    /// Each text that the searcher knows has its clauses at the same place in `by_text`.
    searcher: Option<AhoCorasick>,
    by_text: Vec<Vec<usize>>,
}

/// A test can pass only if the event has one of its keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Absent,
    Present,
    Holds(&'a str),
}

/// Counts how many clauses could be filed under each key.
struct Crowding<'a>(HashMap<(&'a Field, Key<'a>), usize>);

impl Index {
    /// Each route has a list of selectors, which must all select an event, and is known by its place here.
    pub fn new(routes: Vec<Vec<Arc<Selector>>>) -> Self {
        let mut sharers: HashMap<&Selector, usize> = HashMap::new();
        routes.iter().flatten().for_each(|selector| *sharers.entry(selector).or_default() += 1);
        let (mut always, mut clauses) = (Vec::new(), IndexMap::<&[Test], Vec<usize>>::new());
        for (route, selectors) in routes.iter().enumerate() {
            // The selector that fewest routes share is the likeliest to tell this one from the others.
            let narrowing = selectors.iter().filter(|selector| !selector.selects_everything());
            match narrowing.min_by_key(|selector| sharers[&***selector]) {
                Some(own) => {
                    own.clauses.iter().for_each(|clause| clauses.entry(clause).or_default().push(route))
                }
                None => always.push(route),
            }
        }

        let crowding = Crowding::of(clauses.keys().copied().flatten());
        let mut fields: IndexMap<&Field, IndexMap<Key<'_>, Vec<usize>>> = IndexMap::new();
        for (place, clause) in clauses.keys().enumerate() {
            let Some(test) = clause.iter().min_by_key(|test| crowding.cost(test)) else { continue };
            let keys = fields.entry(&test.field).or_default();
            crowding.best_keys(test).for_each(|key| keys.entry(key).or_default().push(place));
        }
        let fields = fields.into_iter().map(|(field, keys)| FieldIndex::new(field, keys)).collect();
        Self {
            always,
            fields,
            clauses: clauses.into_iter().map(|(tests, routes)| (tests.to_vec(), routes)).collect(),
        }
    }

    /// Visits at least the routes whose selectors select the event, some perhaps more than once.
    pub fn for_each_route(&self, event: &Event, mut visit: impl FnMut(usize)) {
        let mut likely = Vec::new();
        self.fields.iter().for_each(|field| field.find_clauses(event, &mut likely));
        likely.sort_unstable();
        likely.dedup();
        let clauses = likely.into_iter().map(|place| &self.clauses[place]);
        let met = clauses.filter(|(tests, _)| tests.iter().all(|test| test.passes(event)));
        met.flat_map(|(_, routes)| routes).chain(&self.always).for_each(|route| visit(*route));
    }
}

impl FieldIndex {
    fn new(field: &Field, keys: IndexMap<Key<'_>, Vec<usize>>) -> Self {
        let (mut if_absent, mut if_present, mut texts, mut by_text) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (key, clauses) in keys {
            match key {
                Key::Absent => if_absent = clauses,
                Key::Present => if_present = clauses,
                Key::Holds(text) => {
                    texts.push(text);
                    by_text.push(clauses);
                }
            }
        }
        Self { field: field.clone(), if_absent, if_present, searcher: AhoCorasick::new(texts).ok(), by_text }
    }

    fn find_clauses(&self, event: &Event, found: &mut Vec<usize>) {
        let mut is_present = false;
        for value in self.field.values(event) {
            is_present = true;
            let mut texts: Vec<usize> = match &self.searcher {
                Some(searcher) => {
                    searcher.find_overlapping_iter(&*value).map(|hit| hit.pattern().as_usize()).collect()
                }
                // The texts were too many for a searcher.
                None => (0..self.by_text.len()).collect(),
            };
            texts.sort_unstable();
            texts.dedup();
            found.extend(texts.into_iter().flat_map(|text| &self.by_text[text]));
        }
        found.extend(if is_present { &self.if_present } else { &self.if_absent });
    }
}

impl<'a> Crowding<'a> {
    fn of(tests: impl Iterator<Item = &'a Test>) -> Self {
        let mut counts = HashMap::new();
        for test in tests {
            let keys = test.any_of.iter().flat_map(Pattern::literals).map(Key::Holds);
            keys.for_each(|key| *counts.entry((&test.field, key)).or_default() += 1);
        }
        Self(counts)
    }

    fn cost_of(&self, field: &Field, key: Key<'_>) -> usize {
        self.0.get(&(field, key)).copied().unwrap_or(COST_WITHOUT_TEXT)
    }

    /// Gives one key for each way in which the test can pass.
    fn best_keys(&self, test: &'a Test) -> impl Iterator<Item = Key<'a>> {
        let rarest = |pattern: &'a Pattern| {
            let rank =
                |text: &&str| (self.cost_of(&test.field, Key::Holds(text)), std::cmp::Reverse(text.len()));
            pattern.literals().min_by_key(rank).map_or(Key::Present, Key::Holds)
        };
        test.any_of.iter().map(rarest).chain(test.or_absent.then_some(Key::Absent))
    }

    fn cost(&self, test: &'a Test) -> usize {
        self.best_keys(test).map(|key| self.cost_of(&test.field, key)).sum()
    }
}
