//! A filter's selector is a condition on the event without which the filter would surely drop it.

use std::borrow::Cow;

use memchr::memmem;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::canonical_combining_class;

use super::Event;

/// An event is selected if it passes every test of at least one clause.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Selector {
    pub clauses: Vec<Vec<Test>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Test {
    pub field: Field,
    pub any_of: Vec<Pattern>,
    /// If true, the test also passes when the event lacks the field.
    pub or_absent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    Source,
    Kind,
    Action,
    Uuid,
    Subject,
    Tag,
    Attribute(String),
}

/// A pattern is the texts between its stars, in lower case. A star stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern(Vec<String>);

impl Selector {
    pub fn selects(&self, event: &Event) -> bool {
        self.clauses.iter().any(|clause| clause.iter().all(|test| test.passes(event)))
    }

    pub fn selects_everything(&self) -> bool {
        self.clauses.iter().any(Vec::is_empty)
    }

    /// Counts the bytes of the texts, and one more for each, so that empty ones count too.
    pub fn size(&self) -> usize {
        let of_test = |Test { field, any_of, .. }: &Test| {
            let name = if let Field::Attribute(name) = field { name.len() } else { 0 };
            1 + name + any_of.iter().flat_map(|pattern| &pattern.0).map(|text| 1 + text.len()).sum::<usize>()
        };
        self.clauses.len() + self.clauses.iter().flatten().map(of_test).sum::<usize>()
    }
}

impl Test {
    pub fn passes(&self, event: &Event) -> bool {
        let mut values = self.field.values(event).peekable();
        if values.peek().is_none() {
            return self.or_absent;
        }
        values.any(|value| self.any_of.iter().any(|pattern| pattern.matches(&value)))
    }
}

impl Field {
    /// Gives the field's values in lower case. Only tags can have more than one.
    pub fn values<'a>(&self, event: &'a Event) -> impl Iterator<Item = Cow<'a, str>> {
        let one = match self {
            Self::Source => Some(&*event.source),
            Self::Kind => Some(&*event.kind),
            Self::Action => Some(&*event.action),
            Self::Uuid => Some(&*event.uuid),
            Self::Subject => event.subject.as_deref(),
            Self::Tag => None,
            Self::Attribute(name) => event.attribute(name),
        };
        let tags = if *self == Self::Tag { &event.tags[..] } else { &[] };
        one.into_iter().chain(tags.iter().map(String::as_str)).map(folded)
    }
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(folded(text).split('*').map(String::from).collect())
    }

    /// Gives the texts between the stars, all of which a matching value holds.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|literal| !literal.is_empty())
    }

    fn matches(&self, value: &str) -> bool {
        let [start, middle @ .., end] = &self.0[..] else { return self.0 == [value] };
        let between = value
            .as_bytes()
            .strip_prefix(start.as_bytes())
            .and_then(|rest| rest.strip_suffix(end.as_bytes()));
        let mut literals = middle.iter();
        let after =
            |rest: &[u8], literal: &String| Some(memmem::find(rest, literal.as_bytes())? + literal.len());
        between
            .and_then(|rest| literals.try_fold(rest, |rest, literal| Some(&rest[after(rest, literal)?..])))
            .is_some()
    }
}

/// Gives the text in lower case and without accents, so that a filter may ignore how those are encoded.
///
/// Each letter is taken alone. `str::to_lowercase` spells a sigma by its place in the word, which would
/// differ between a pattern and a value.
fn folded(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        text.nfd()
            .filter(|letter| canonical_combining_class(*letter) == 0)
            .flat_map(char::to_lowercase)
            .collect()
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}
