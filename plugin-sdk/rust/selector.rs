/// Describes the events that a filter may keep. feedweir drops all others without calling the filter,
/// which is what makes a thousand routes cheap.
///
/// It may select too much, since the filter still decides. It must never select too little.
///
/// ```
/// use feedweir_plugin::{Field, Selector, Test};
///
/// // Ward A's events, and deletions that name no ward.
/// let selector = Selector::when([Test::attribute("ward", ["A"])])
///     .or_when([Test::new(Field::Action, ["DELETED"]), Test::absent(Field::attribute("ward"))]);
/// assert_eq!(selector.any_of.len(), 2);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    /// An event is selected if it passes every test in at least one of these lists.
    pub any_of: Vec<Vec<Test>>,
}

/// A test passes if its field matches one of its patterns.
#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub field: Field,
    /// In a pattern, `*` stands for any text, and letter case does not count.
    pub any_of: Vec<String>,
    /// If true, the test also passes when the event lacks the field.
    pub or_absent: bool,
}

/// A field is a part of an event.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Source,
    Kind,
    Action,
    Uuid,
    Subject,
    /// Any one of the event's tags.
    Tag,
    Attribute(String),
}

impl Selector {
    /// Selects the events that pass all of the tests.
    pub fn when(tests: impl IntoIterator<Item = Test>) -> Self {
        Self { any_of: Vec::new() }.or_when(tests)
    }

    /// Also selects the events that pass all of these tests.
    pub fn or_when(mut self, tests: impl IntoIterator<Item = Test>) -> Self {
        self.any_of.push(tests.into_iter().collect());
        self
    }

    /// Selects every event. Unlike no selector at all, it lets those of later filters count.
    pub fn everything() -> Self {
        Self::when([])
    }
}

impl Test {
    pub fn new(field: Field, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { field, any_of: patterns.into_iter().map(Into::into).collect(), or_absent: false }
    }

    pub fn attribute(name: &str, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Field::attribute(name), patterns)
    }

    /// Passes only if the event lacks the field.
    pub fn absent(field: Field) -> Self {
        Self { field, any_of: Vec::new(), or_absent: true }
    }

    /// Also passes if the event lacks the field.
    pub fn or_absent(self) -> Self {
        Self { or_absent: true, ..self }
    }
}

impl Field {
    pub fn attribute(name: &str) -> Self {
        Self::Attribute(name.to_owned())
    }
}
